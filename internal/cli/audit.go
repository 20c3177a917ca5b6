package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"imdp/internal/audit"
	"imdp/internal/config"
	"imdp/internal/govapi"
	"imdp/internal/httpapi"
	"imdp/internal/protocol"
)

func newAuditCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Export or verify the governance server's audit log, or erase a user from it",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	path := cmd.PersistentFlags().StringP("config", "c", "", "the config file of the running governance server")
	cmd.AddCommand(newAuditExportCommand(path), newAuditVerifyCommand(path), newEraseUserCommand(path))
	return cmd
}

func newAuditExportCommand(path *string) *cobra.Command {
	return &cobra.Command{
		Use:     "export --config FILE",
		Short:   "Write the whole audit log as JSON Lines",
		Long:    "Write the whole audit log to standard output as JSON Lines, and its head to standard error.",
		Example: "  imdp audit export --config governance.yaml > audit.jsonl",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			out := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
			head, err := readAuditLog(cmd.Context(), *path, func(entry []byte) error {
				_, _ = out.Write(entry) // The writer keeps its first error.
				return out.WriteByte('\n')
			})
			if err = cmp.Or(err, out.Flush()); err == nil {
				fmt.Fprintf(cmd.ErrOrStderr(), "Exported %s\n", describeAuditHead(head))
			}
			return err
		},
	}
}

func newAuditVerifyCommand(path *string) *cobra.Command {
	var known string
	cmd := &cobra.Command{
		Use:   "verify [FILE|-]",
		Short: "Name the first altered or missing entry of an export, or of the live log",
		Long: `Check the hash chain of an export (FILE, or - for standard input) or of the live log (--config).

A chain that was cut off, or rewritten from some entry on, is whole in itself. To detect
that, keep the head that this command prints somewhere else, and give it later as --head.

The exit status is 0 if the log is whole, and 1 if not.`,
		Example: "  imdp audit verify audit.jsonl\n  imdp audit verify --config governance.yaml --head HASH",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			// An empty --head is most likely an unset variable, and must not pass for a check.
			if raw, err := hex.DecodeString(known); cmd.Flags().Changed("head") && (err != nil || len(raw) != sha256.Size) {
				return errors.New("--head must be an entry's hash: 64 hexadecimal digits")
			}
			v := &audit.Verifier{Known: strings.ToLower(known)}
			var err error
			switch {
			case (len(args) == 0) == (*path == ""):
				return errors.New("give either an export (FILE, or - for standard input) or --config for the live log")
			case len(args) == 0:
				err = verifyLiveLog(cmd.Context(), v, *path)
			default:
				err = verifyExport(v, args[0], cmd.InOrStdin())
			}
			if err = cmp.Or(err, v.Finish()); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "The chain is whole: %s\n", describeAuditHead(v.Head))
			if known != "" {
				fmt.Fprintf(cmd.OutOrStdout(), "The given head is entry %d, so nothing up to it has changed.\n", v.KnownSeq)
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&known, "head", "", "the `HASH` of a head noted earlier, which the log must still contain")
	return cmd
}

func verifyLiveLog(ctx context.Context, v *audit.Verifier, path string) error {
	head, err := readAuditLog(ctx, path, v.Check)
	if err == nil && head != v.Head {
		return fmt.Errorf("the log ends at entry %d, which is not the server's head (entry %d): what followed is missing, or it was rewritten", v.Head.Seq, head.Seq)
	}
	return err
}

func verifyExport(v *audit.Verifier, name string, export io.Reader) error {
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		export = file
	}
	if err := v.CheckExport(export); err != nil || v.Head.Seq > 0 {
		return err
	}
	// A failed export leaves an empty file too.
	return errors.New("the export is empty, so there is nothing to verify")
}

func describeAuditHead(head audit.Head) string {
	if head.Seq == 0 {
		return "no entries"
	}
	return english.Plural(int(head.Seq), "entry", "entries") + ", head " + protocol.Label(head.Hash)
}

func newEraseUserCommand(path *string) *cobra.Command {
	return &cobra.Command{
		Use:   "erase-user USER_ID --config FILE",
		Short: "Remove a user's id from the audit log, the ledger and usage",
		Long: `Remove a user's id from the governance server's store, for good. The entries stay,
and the chain still verifies. The exit status is 1 if the store holds no such user.`,
		Example: "  imdp audit erase-user u-1042 --config governance.yaml",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			server, err := findGovernance(*path)
			if err != nil {
				return err
			}
			defer server.transport.CloseIdleConnections()
			var answer govapi.EraseAnswer
			if err := server.call(cmd.Context(), http.MethodPost, govapi.PathEraseUser, protocol.Marshal(govapi.EraseRequest{UserID: args[0]}), &answer); err != nil {
				return err
			}
			if !answer.Erased {
				return errors.New("the store holds no such user: the id is spelt otherwise, or is erased already")
			}
			fmt.Fprintln(cmd.OutOrStdout(), "Erased. Earlier exports and backups still hold the id.")
			return nil
		},
	}
}

// readAuditLog passes on each entry's JSON, and returns the server's head as of the last.
func readAuditLog(ctx context.Context, path string, each func(entry []byte) error) (audit.Head, error) {
	server, err := findGovernance(path)
	if err != nil {
		return audit.Head{}, err
	}
	defer server.transport.CloseIdleConnections()
	for after := int64(0); ; {
		var page audit.Page[protocol.Raw]
		if err := server.call(ctx, http.MethodGet, fmt.Sprintf("%s?after=%d&limit=%d", govapi.PathAudit, after, govapi.MaxPage), nil, &page); err != nil {
			return audit.Head{}, err
		}
		for _, entry := range page.Entries {
			if err := each(entry); err != nil {
				return audit.Head{}, err
			}
		}
		if after = page.Next; after == 0 {
			return page.Head, nil
		}
	}
}

// governanceAPI is the local listener of a governance server.
type governanceAPI struct {
	url       string
	token     config.Secret
	transport *http.Transport
}

func findGovernance(path string) (*governanceAPI, error) {
	if path == "" {
		return nil, errors.New("give the governance server's config file with --config")
	}
	url, token, ca, err := config.LoadLocal(path)
	if err != nil {
		return nil, err
	}
	tlsConfig, err := config.TLS{CA: ca}.Client()
	return &governanceAPI{url, token, httpapi.NewTransport(tlsConfig, time.Minute)}, err
}

func (g *governanceAPI) call(ctx context.Context, method, route string, body []byte, answer any) error {
	const maxAnswer = 16 << 20
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, g.url+route, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+string(g.token))
	request.Header.Set("Content-Type", httpapi.JSON)
	response, err := g.transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("cannot reach the governance server at %s; is `imdp governance` running? %w", g.url, err)
	}
	if body, err = httpapi.ReadAnswer(response, maxAnswer); err != nil {
		return err
	}
	switch {
	case response.StatusCode == http.StatusNotFound:
		return fmt.Errorf("%s is not a governance server; give that server's config, not a sidecar's", g.url)
	case response.StatusCode != http.StatusOK:
		return fmt.Errorf("%s refused: %s", g.url, protocol.Label(httpapi.ReadProblem(response.StatusCode, body).Message))
	}
	if fault := protocol.Unmarshal(body, answer); fault != nil {
		return fmt.Errorf("the answer of %s cannot be read: %w", g.url, fault)
	}
	return nil
}
