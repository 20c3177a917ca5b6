package manifest

import (
	"cmp"
	"strings"

	"imdp/internal/platform/config"
	"imdp/internal/platform/yamlfile"
)

func (l *loader) run(v yamlfile.Value, c *Capability) Run {
	v.Keys("http", "command", "mcp", "a2a", "token", "env")
	exactlyOne(v, "http", "command", "mcp", "a2a")
	run := Run{
		HTTP:    l.AgentURL(v.Get("http")),
		Command: command(v.Get("command")),
		Dir:     l.dir,
		Env:     l.env(v.Get("env")),
	}
	url, starts := run.HTTP, v.Get("command").IsSet()
	// The token of an MCP server or an A2A agent is that server's choice, whatever its length.
	tokenLength := config.MinSecretLength
	if mcp := v.Get("mcp"); mcp.IsSet() {
		run.MCP = l.mcp(mcp, c)
		url, starts, tokenLength = cmp.Or(url, run.MCP.URL), starts || mcp.Get("command").IsSet(), 1
	}
	if a2a := v.Get("a2a"); a2a.IsSet() {
		if a2a.IsMapping() {
			a2a = a2a.Keys("url").Get("url").Required("give the agent's URL")
		}
		run.A2A = &A2ARun{URL: l.AgentURL(a2a)}
		url, tokenLength = cmp.Or(url, run.A2A.URL), 1
	}
	token := v.Get("token")
	run.Token = l.Token(token, tokenLength)
	switch {
	case url != "" && !config.IsLoopback(url):
		token.Required(
			"an agent that is not on loopback must be able to tell its sidecar from strangers; give file:PATH or env:NAME",
		)
	case url == "" && starts && token.IsSet():
		token.Problem("is sent only to a URL; pass a secret to a command in `env`")
	}
	if url != "" && !starts && len(run.Env) > 0 {
		v.Get("env").Problem("is given only to a command; remove it")
	}
	return run
}

func (l *loader) mcp(v yamlfile.Value, c *Capability) *MCPRun {
	v.Keys("url", "command", "tool", "arguments")
	exactlyOne(v, "url", "command")
	run := &MCPRun{
		URL:       l.AgentURL(v.Get("url")),
		Command:   command(v.Get("command")),
		Tool:      v.Get("tool").Required("give the name of the server's tool").Label(),
		Arguments: v.Get("arguments").Text(),
	}
	if run.Arguments != "" && c.Input(run.Arguments) == nil {
		v.Get("arguments").Problem("must be one of this capability's input_context_types")
	}
	return run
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
		return processText(arg, arg.Required(`quote it, as in "null", "~" or ""`).Text())
	})
	if v.IsSet() && (len(argv) == 0 || argv[0] == "") {
		v.Problem("must start with a program, as in [python3, agent.py]")
	}
	return argv
}

func (l *loader) env(v yamlfile.Value) []string {
	var env []string
	for name, value := range v.Members() {
		if name == "" || strings.ContainsAny(name, "= \x00") {
			value.Problem("is not the name of a variable; write NAME: value")
		}
		env = append(
			env,
			name+"="+processText(value, l.Text(value.Required(`give text, file:PATH or env:NAME; "" is empty`))),
		)
	}
	return env
}

func processText(v yamlfile.Value, text string) string {
	if strings.ContainsRune(text, 0) {
		v.Problem("holds a NUL character, which no process can be given; remove it")
	}
	return text
}
