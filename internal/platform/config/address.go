package config

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"imdp/internal/platform/yamlfile"
)

// AgentURL reads the URL of an agent or a webhook, or returns "" if there is none. Unlike the URL of a party, it may
// have a query. Some servers take their key in the query, so the URL may also be given as file:PATH or env:NAME.
func (r *Resolver) AgentURL(v yamlfile.Value) string {
	if !v.IsSet() {
		return ""
	}
	return r.checkURL(v, r.Text(v))
}

// partyURL reads a URL that may have no query, such as that of a sidecar or an issuer. It returns "" if there is none.
func (r *Resolver) partyURL(v yamlfile.Value) string {
	if !v.IsSet() {
		return ""
	}
	return reportURL(v, v.Text(), CheckPartyURL(v.Text(), r.AllowPlaintext))
}

func (r *Resolver) checkURL(v yamlfile.Value, text string) string {
	return reportURL(v, text, urlProblem(text, r.AllowPlaintext))
}

// reportURL returns text if there is no problem. Otherwise it reports the problem and returns "".
func reportURL(v yamlfile.Value, text string, problem error) string {
	if problem != nil {
		v.Problem("%v", problem)
		return ""
	}
	return text
}

// CheckPartyURL returns an error unless text can be the URL of a sidecar or of governance. The error has no subject.
func CheckPartyURL(text string, allowPlaintext bool) error {
	if strings.Contains(text, "?") {
		return errors.New("must have no query, since routes are appended to it; remove that part")
	}
	return urlProblem(text, allowPlaintext)
}

func urlProblem(text string, allowPlaintext bool) error {
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || strings.Contains(text, " "):
		return errors.New("must be a URL such as https://host:8701")
	case u.User != nil || strings.Contains(text, "#"):
		return errors.New("must have no user, password or fragment; remove that part")
	case !validPort(cmp.Or(u.Port(), "0")):
		return errors.New("has a port above 65535")
	case isWildcard(u.Hostname()):
		return errors.New("has a wildcard host, which can be listened on but not called; " +
			"give the name or address that callers use")
	case u.Scheme == "http" && !IsLoopback(text) && !allowPlaintext:
		return errors.New("would send plain text to a host that is not loopback; " +
			"use https://, or set `allow_plaintext: true` in the config if the network is already private")
	}
	return nil
}

// baseURL reads a URL to which routes are appended, and removes any final slash.
func (r *Resolver) baseURL(v yamlfile.Value) string { return strings.TrimRight(r.partyURL(v), "/") }

// IsLoopback reports whether a URL names this machine.
func IsLoopback(rawURL string) bool {
	u, err := url.Parse(rawURL)
	if err != nil {
		return false
	}
	addr, _ := netip.ParseAddr(u.Hostname())
	return addr.IsLoopback() || strings.EqualFold(u.Hostname(), "localhost")
}

func isWildcard(host string) bool {
	addr, _ := netip.ParseAddr(host)
	return host == "" || addr.Unmap().IsUnspecified()
}

func validPort(port string) bool {
	_, err := strconv.ParseUint(port, 10, 16)
	return err == nil
}

func listenAddress(v yamlfile.Value, absent string) string {
	address := cmp.Or(v.Text(), absent)
	host, port, err := net.SplitHostPort(address)
	if err != nil || !validPort(port) || strings.ContainsAny(host, "/ *") {
		v.Problem("must be HOST:PORT, such as %s, or :PORT for every interface", absent)
		return absent
	}
	return address
}

// listenerURL is the URL by which this machine reaches a listener.
func listenerURL(address string, tls TLS) string {
	host, port, _ := net.SplitHostPort(address)
	if isWildcard(host) {
		host = "127.0.0.1"
	}
	u := url.URL{Scheme: "http", Host: net.JoinHostPort(host, port)}
	if tls.Cert != "" {
		u.Scheme = "https"
	}
	return u.String()
}

// Clash reports whether two listen addresses would compete for one port on one machine.
func Clash(a, b string) bool {
	hostA, portA, _ := net.SplitHostPort(a)
	hostB, portB, _ := net.SplitHostPort(b)
	return portA == portB && portA != "0" && (hostA == hostB || isWildcard(hostA) || isWildcard(hostB))
}
