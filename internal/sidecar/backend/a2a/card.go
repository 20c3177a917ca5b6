package a2a

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

const (
	cardPath = "/.well-known/agent-card.json"
	cardAge  = time.Minute
	maxCard  = 1 << 20
)

// a2aAgent is how to talk to an agent, as its card says.
type a2aAgent struct {
	*a2aBackend
	read     time.Time
	endpoint *url.URL
	tenant   string
	// rest means the HTTP+JSON binding, and not JSON-RPC.
	rest, streams        bool
	takesData, takesText bool
}

type a2aCard struct {
	Interfaces []struct {
		URL     string `json:"url"`
		Binding string `json:"protocolBinding"`
		Version string `json:"protocolVersion"`
		Tenant  string `json:"tenant"`
	} `json:"supportedInterfaces"`
	Capabilities struct {
		Streaming bool `json:"streaming"`
	} `json:"capabilities"`
	InputModes []string `json:"defaultInputModes"`
}

func (c *a2aCard) takes(modes ...string) bool {
	return slices.ContainsFunc(c.InputModes, func(mode string) bool {
		mode, _, _ = strings.Cut(mode, ";")
		return mode == "*/*" || slices.Contains(modes, mode)
	})
}

func (b *a2aBackend) discover(ctx context.Context) (*a2aAgent, error) {
	b.mu.Lock()
	agent := b.agent
	b.mu.Unlock()
	if agent != nil && time.Since(agent.read) < cardAge {
		return agent, nil
	}
	agent, err := b.readCard(ctx)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.agent = agent
	return agent, err
}

// forget has the card read again, after a failure that a new version of the agent may explain.
func (b *a2aBackend) forget(agent *a2aAgent) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.agent == agent {
		b.agent = nil
	}
}

func (b *a2aBackend) readCard(ctx context.Context) (*a2aAgent, error) {
	home, err := url.Parse(b.run.A2A.URL)
	if err != nil {
		return nil, err
	}
	if !strings.HasSuffix(home.Path, ".json") {
		home = home.JoinPath(cardPath)
	}
	response, err := b.do(ctx, http.MethodGet, home, nil, "")
	if err != nil {
		return nil, err
	}
	body, err := httpx.ReadAnswer(response, maxCard)
	switch {
	case response.StatusCode >= 500:
		return nil, fmt.Errorf("the A2A agent answered %d for its card", response.StatusCode)
	case response.StatusCode != http.StatusOK:
		return nil, backend.BadStatus("the A2A agent, asked for its card,", "run.a2a", response.StatusCode)
	case err != nil:
		return nil, fmt.Errorf("reading the A2A agent's card: %w", err)
	}
	var card a2aCard
	if err := protocol.Unmarshal(body, &card); err != nil {
		return nil, backend.AgentFault("the A2A agent's card cannot be read: %s", err.Message)
	}
	for _, offered := range card.Interfaces {
		named, err := url.Parse(offered.URL)
		if major, _, _ := strings.Cut(
			offered.Version,
			".",
		); err != nil || major != "1" ||
			offered.Binding != "JSONRPC" && offered.Binding != "HTTP+JSON" {
			continue
		}
		// The card chooses the path alone. Tokens and context go only to the host that the manifest names.
		endpoint := home.ResolveReference(named)
		endpoint.Scheme, endpoint.Host, endpoint.User, endpoint.Opaque = home.Scheme, home.Host, nil, ""
		return &a2aAgent{
			a2aBackend: b,
			read:       time.Now(),
			endpoint:   endpoint,
			tenant:     offered.Tenant,
			rest:       offered.Binding == "HTTP+JSON",
			streams:    card.Capabilities.Streaming,
			takesData:  card.takes(httpx.JSON, "data"),
			takesText:  card.takes("text/plain", "text/*", "text"),
		}, nil
	}
	return nil, backend.AgentFault(
		"the A2A agent's card lists no JSONRPC or HTTP+JSON interface of A2A 1.0 under supportedInterfaces",
	)
}
