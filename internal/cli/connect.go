package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"imdp/internal/client/localclient"
	"imdp/internal/platform/config"
	"imdp/internal/platform/httpx"
)

// connection finds the local listener that a command talks to. No flag takes a token, because other users of the
// machine can read a command line.
type connection struct {
	cmd  *cobra.Command
	path string
}

// addConnection gives cmd, and any commands under it, the --config flag.
func addConnection(cmd *cobra.Command) *connection {
	c := &connection{cmd: cmd}
	cmd.PersistentFlags().StringVarP(&c.path, "config", "c", "",
		"the config `FILE` of the server to ask (or IMDP_URL with IMDP_TOKEN, or IMDP_CONFIG)")
	_ = cmd.MarkPersistentFlagFilename("config", "yaml", "yml") // It fails only on a missing flag.
	return c
}

// configPath returns the config file to connect by, or "" if there is none. IMDP_URL and IMDP_TOKEN take precedence
// over IMDP_CONFIG because they may carry a task's token. Using the app's token instead would start a new chain.
func (c *connection) configPath() string {
	if c.cmd.PersistentFlags().Changed("config") || os.Getenv("IMDP_URL") != "" || os.Getenv("IMDP_TOKEN") != "" {
		return c.path
	}
	return os.Getenv("IMDP_CONFIG")
}

// client connects by --config, else by IMDP_URL and IMDP_TOKEN, else by IMDP_CONFIG.
func (c *connection) client() (*localclient.Client, error) {
	path := c.configPath()
	if path == "" {
		if c.cmd.PersistentFlags().Changed("config") {
			return nil, errors.New("--config is empty; give the path of a config file")
		}
		return clientFromVariables()
	}
	// With IMDP_URL, the token is for that server, which may be another.
	var own config.Secret
	if os.Getenv("IMDP_URL") == "" {
		own = config.Secret(tokenFromVariable())
	}
	address, token, ca, err := config.LoadLocal(path, own)
	if err != nil {
		return nil, err
	}
	if token == "" {
		return nil, fmt.Errorf("%s has no local.token; add one or, if you are one of its `operators`, "+
			"set IMDP_TOKEN and not IMDP_URL", path)
	}
	return newClient(address, string(token), ca)
}

func tokenFromVariable() string { return strings.TrimSpace(os.Getenv("IMDP_TOKEN")) }

func clientFromVariables() (*localclient.Client, error) {
	address, token := strings.TrimSpace(os.Getenv("IMDP_URL")), tokenFromVariable()
	u, err := url.Parse(address)
	switch {
	case cmp.Or(address, token) == "":
		return nil, errors.New("say which server to ask: give --config FILE, or set IMDP_CONFIG, or set IMDP_URL " +
			"and IMDP_TOKEN")
	case address == "":
		return nil, errors.New("IMDP_TOKEN is set and IMDP_URL is not; set both or neither")
	case token == "":
		return nil, errors.New("IMDP_URL is set and IMDP_TOKEN is not; set both or neither")
	case err != nil, u.Scheme != "http" && u.Scheme != "https", u.Hostname() == "",
		u.User != nil, strings.ContainsAny(address, "?#"):
		return nil, errors.New("IMDP_URL must be the local listener's URL, such as http://127.0.0.1:8711, with no " +
			"user, query or fragment")
	}
	return newClient(strings.TrimRight(address, "/"), token, os.Getenv("IMDP_TLS_CA"))
}

func newClient(address, token, ca string) (*localclient.Client, error) {
	if strings.ContainsFunc(token, unicode.IsControl) {
		return nil, errors.New("IMDP_TOKEN must be one line, since it travels in a header")
	}
	tlsConfig, err := config.TLS{CA: ca}.Client()
	if err != nil {
		return nil, fmt.Errorf("cannot use the CA: %w", err)
	}
	transport := httpx.NewOutbound(tlsConfig, time.Minute, version())
	return &localclient.Client{URL: address, Token: token, Transport: transport}, nil
}
