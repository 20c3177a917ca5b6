package manifest

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"imdp/internal/platform/config"
	"imdp/internal/platform/yamlfile"
)

// Run says how the agent is called: by exactly one of HTTP, Command, MCP and A2A.
// The query of a URL may hold a secret, so a URL must not be printed or logged whole.
type Run struct {
	HTTP    string
	Command []string
	MCP     *MCPRun
	A2A     *A2ARun

	// Token is the bearer token for the URL of any back end.
	Token config.Secret
	// Headers are added to every request to the URL. Their values may be secrets.
	Headers http.Header
	// Dir is the absolute path of the folder in which commands run.
	Dir string
	// Env holds NAME=value for the command of any back end. The values may be secrets.
	Env []string
}

// MCPRun is a tool of an MCP server, which is reached at URL or started by Command.
type MCPRun struct {
	URL     string
	Command []string
	Tool    string
	// Arguments, if set, is the context type whose value is the tool's arguments.
	Arguments string
}

// A2ARun is an A2A agent.
type A2ARun struct {
	URL string
	// Skill, if set, is the id of the skill in the agent's card that the capability stands for. A2A has no way to
	// ask for a skill, so it is not sent; `imdp check --live` uses it to notice a skill that is gone.
	Skill string
	// Message, if set, is the context type whose value is sent as the message, in place of the whole context.
	Message string
}

// reservedHeaders are set by the sidecar or by HTTP itself, so run.headers cannot change them.
var reservedHeaders = []string{
	"Accept", "Accept-Encoding", "Connection", "Content-Length", "Content-Type", "Host", "Idempotency-Key",
	"Mcp-Protocol-Version", "Mcp-Session-Id", "Traceparent", "Transfer-Encoding", "X-Idempotency-Key",
}

func (l *loader) run(v yamlfile.Value, c *Capability) Run {
	v.Keys("http", "command", "mcp", "a2a", "token", "headers", "env", "dir")
	exactlyOne(v, "http", "command", "mcp", "a2a")
	run := Run{
		Command: command(v.Get("command")),
		Headers: l.headers(v.Get("headers")),
		Dir:     cmp.Or(v.Get("dir").Path(), l.dir),
		Env:     l.env(v.Get("env")),
	}
	// An MCP server or an A2A agent chooses its own token, so any length is accepted for those.
	minTokenLength := 1
	var url string
	var urlValue yamlfile.Value
	switch mcp, a2a := v.Get("mcp"), v.Get("a2a"); {
	case mcp.IsSet():
		run.MCP = l.mcp(mcp, c)
		url, urlValue = run.MCP.URL, mcp.Get("url")
	case a2a.IsSet():
		urlValue = a2a
		if a2a.IsMapping() {
			urlValue = a2a.Keys("url", "skill", "message").Get("url").Required("give the agent's URL")
		}
		url = l.AgentURL(urlValue)
		run.A2A = &A2ARun{URL: url, Skill: a2a.Get("skill").Text(), Message: inputName(a2a.Get("message"), c)}
	default:
		urlValue = v.Get("http")
		url = l.AgentURL(urlValue)
		run.HTTP = url
		minTokenLength = config.MinSecretLength
	}
	run.Token = l.Token(v.Get("token"), minTokenLength)
	if url != "" {
		checkURLSettings(v, run, url, urlValue)
	} else if !urlValue.IsSet() {
		checkCommandSettings(v)
	}
	return run
}

// checkURLSettings checks the keys that stand beside the URL of an agent.
func checkURLSettings(v yamlfile.Value, run Run, url string, urlValue yamlfile.Value) {
	if len(run.Env) > 0 {
		v.Get("env").Problem("is given only to a command; remove it")
	}
	if v.Get("dir").IsSet() {
		v.Get("dir").Problem("is used only by a command; remove it")
	}
	if run.Token != "" && run.Headers.Get("Authorization") != "" {
		v.Get("token").Problem("is sent as the Authorization header, which `headers` sets too; keep one of them")
	}
	sendsSecret := config.IsReference(urlValue.Text()) && strings.Contains(url, "?")
	for _, value := range v.Get("headers").Members() {
		sendsSecret = sendsSecret || config.IsReference(value.Text())
	}
	if !sendsSecret && !config.IsLoopback(url) {
		v.Get("token").Required("an agent that is not on loopback must be able to tell its sidecar from strangers; " +
			"give file:PATH or env:NAME, here or in `headers`")
	}
}

// checkCommandSettings checks the keys that stand beside a command.
func checkCommandSettings(v yamlfile.Value) {
	for _, key := range []string{"token", "headers"} {
		if v.Get(key).IsSet() {
			v.Get(key).Problem("is sent only to a URL; pass a secret to a command in `env`")
		}
	}
}

func (l *loader) mcp(v yamlfile.Value, c *Capability) *MCPRun {
	v.Keys("url", "command", "tool", "arguments")
	exactlyOne(v, "url", "command")
	return &MCPRun{
		URL:       l.AgentURL(v.Get("url")),
		Command:   command(v.Get("command")),
		Tool:      v.Get("tool").Required("give the name of the server's tool").Label(),
		Arguments: inputName(v.Get("arguments"), c),
	}
}

// inputName reads the name of one of the capability's input types, or returns "" if there is none.
func inputName(v yamlfile.Value, c *Capability) string {
	name := v.Text()
	if name != "" && c.Input(name) == nil {
		v.Problem("must be one of this capability's input_context_types")
	}
	return name
}

func exactlyOne(v yamlfile.Value, keys ...string) {
	given := 0
	for _, key := range keys {
		if v.Get(key).IsSet() {
			given++
		}
	}
	if given != 1 {
		v.Problem("needs exactly one of %s, and has %d", strings.Join(keys, ", "), given)
	}
}

func command(v yamlfile.Value) []string {
	argv := v.Strings(func(arg yamlfile.Value) string {
		return withoutNUL(arg, arg.Required(`quote it, as in "null", "~" or ""`).Text())
	})
	if v.IsSet() && (len(argv) == 0 || argv[0] == "") {
		v.Problem("must start with a program, as in [python3, agent.py]")
	}
	return argv
}

func (l *loader) headers(v yamlfile.Value) http.Header {
	var headers http.Header
	for name, value := range v.Members() {
		text := l.Text(value.Required("give text, file:PATH or env:NAME"))
		name = http.CanonicalHeaderKey(name)
		switch {
		case !httpguts.ValidHeaderFieldName(name):
			value.Problem("is not the name of a header; write Name: value")
		case slices.Contains(reservedHeaders, name):
			value.Problem("is a header that the sidecar sets itself; remove it")
		case headers[name] != nil:
			value.Problem("is given twice, since the case of a header's name does not matter; keep one")
		case !httpguts.ValidHeaderFieldValue(text):
			value.Problem("must be one line, since it travels in a header")
		}
		if headers == nil {
			headers = http.Header{}
		}
		headers.Set(name, text)
	}
	return headers
}

func (l *loader) env(v yamlfile.Value) []string {
	var env []string
	for name, value := range v.Members() {
		if name == "" || strings.ContainsAny(name, "= \x00") {
			value.Problem("is not the name of a variable; write NAME: value")
		}
		text := l.Text(value.Required(`give text, file:PATH or env:NAME; "" is empty`))
		env = append(env, name+"="+withoutNUL(value, text))
	}
	return env
}

// withoutNUL returns text, and reports a problem at v if it cannot be passed to a process.
func withoutNUL(v yamlfile.Value, text string) string {
	if strings.ContainsRune(text, 0) {
		v.Problem("holds a NUL character, which no process can be given; remove it")
	}
	return text
}
