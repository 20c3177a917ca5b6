package a2a

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

const (
	currentVersion = "1.0"
	legacyVersion  = "0.3"

	wellKnown = "/.well-known/"
	// cardAge is how long a card is used before it is read again.
	cardAge = time.Minute
	// cardTime is how long an agent may take to send its card. It leaves room for a cold start.
	cardTime = 20 * time.Second
	maxCard  = 1 << 20
)

// card holds the fields of an agent card that matter here. Any of them may be missing. The SDK's own type is not
// used, because it refuses a card over fields that are never read here, such as the security schemes of 0.3.
type card struct {
	Name         string           `json:"name"`
	Description  string           `json:"description"`
	Interfaces   []agentInterface `json:"supportedInterfaces"`
	InputModes   inputModes       `json:"defaultInputModes"`
	Skills       protocol.Raw     `json:"skills"`
	Capabilities struct {
		Streaming bool `json:"streaming"`
	} `json:"capabilities"`

	// Before 1.0, these fields named the interfaces.
	URL                  *string               `json:"url"`
	Version              string                `json:"protocolVersion"`
	PreferredTransport   sdk.TransportProtocol `json:"preferredTransport"`
	AdditionalInterfaces []agentInterface      `json:"additionalInterfaces"`
}

type agentInterface struct {
	URL     string                `json:"url"`
	Binding sdk.TransportProtocol `json:"protocolBinding"`
	Version string                `json:"protocolVersion"`
	Tenant  string                `json:"tenant"`
	// Transport is the name of Binding before 1.0.
	Transport sdk.TransportProtocol `json:"transport"`
}

// inputModes are media types.
type inputModes []string

func (m inputModes) takesData() bool { return m.hasAny(httpx.JSON, "data") }
func (m inputModes) takesText() bool { return m.hasAny("text/plain", "text/*", "text") }

func (m inputModes) hasAny(wanted ...string) bool {
	return slices.ContainsFunc(m, func(mode string) bool {
		mode, _, _ = strings.Cut(mode, ";")
		return mode == "*/*" || slices.Contains(wanted, mode)
	})
}

// interfaces lists what the card offers, with the defaults filled in.
func (c *card) interfaces() []agentInterface {
	older := c.AdditionalInterfaces
	if c.URL != nil {
		older = slices.Insert(older, 0, agentInterface{URL: *c.URL, Transport: c.PreferredTransport})
	}
	var offered []agentInterface
	add := func(listed []agentInterface, version string) {
		for _, next := range listed {
			binding := cmp.Or(next.Binding, next.Transport, sdk.TransportProtocolJSONRPC)
			next.Binding = sdk.TransportProtocol(strings.ToUpper(string(binding)))
			next.Version = cmp.Or(next.Version, version)
			offered = append(offered, next)
		}
	}
	add(c.Interfaces, cmp.Or(c.Version, currentVersion))
	// The shape of the card tells the version. Its protocolVersion is often the author's guess.
	add(older, legacyVersion)
	if len(offered) == 0 && c.Name != "" {
		add([]agentInterface{{Binding: c.PreferredTransport}}, cmp.Or(c.Version, legacyVersion))
	}
	return offered
}

// chooseInterface returns the card's first usable interface of 1.x, or else its first of 0.x.
func (c *card) chooseInterface() (agentInterface, error) {
	offered := c.interfaces()
	for _, wanted := range []string{"1", "0"} {
		for _, next := range offered {
			major, _, _ := strings.Cut(next.Version, ".")
			isHTTP := next.Binding == sdk.TransportProtocolJSONRPC || next.Binding == sdk.TransportProtocolHTTPJSON
			if major == wanted && isHTTP {
				return next, nil
			}
		}
	}
	var names []string
	for _, next := range offered {
		names = append(names, fmt.Sprintf("%s %s", next.Binding, next.Version))
	}
	return agentInterface{}, backend.AgentFault(
		"the A2A agent's card has no JSONRPC or HTTP+JSON interface of A2A 0.3 or 1.0; it lists %s",
		cmp.Or(strings.Join(names, ", "), "none"))
}

// connect returns a client for the agent, from a recent card. Its error is that of backend.Handshake.
func (b *Backend) connect(ctx context.Context, memory *httpx.Hold) (*client, error) {
	client := b.cached.Load()
	if client != nil && time.Since(client.made) < cardAge {
		return client, nil
	}
	err := backend.Handshake(ctx, func(ctx context.Context) error {
		home, err := url.Parse(b.run.A2A.URL)
		if err != nil {
			return err
		}
		card, err := b.findCard(ctx, home, memory)
		if err == nil {
			client, err = newClient(b, home, card)
		}
		return err
	})
	if err == nil {
		b.cached.Store(client)
	}
	return client, err
}

// findCard reads the card from the manifest's URL if that ends in .json, and otherwise from the well-known paths. It
// gives up before the task's deadline, so that an agent that hangs is reported as that.
func (b *Backend) findCard(ctx context.Context, home *url.URL, memory *httpx.Hold) (*card, error) {
	limit := cardTime
	if deadline, has := ctx.Deadline(); has {
		limit = min(limit, max(time.Until(deadline)/2, time.Second))
	}
	waiting, stop := context.WithTimeout(ctx, limit)
	defer stop()
	place := home
	if !strings.HasSuffix(home.Path, ".json") {
		place = home.JoinPath(wellKnown, "agent-card.json")
	}
	card, err := b.readCard(waiting, place, memory)
	if err != nil && !backend.IsNotStarted(err) && waiting.Err() != nil && ctx.Err() == nil {
		return nil, backend.AgentFault("the A2A agent took the connection, but did not send its card in time")
	}
	if backend.IsFailure(err) && place != home {
		// Agents before 0.3 have the card under another name. If it is not there either, the first error says more.
		if older, err := b.readCard(waiting, home.JoinPath(wellKnown, "agent.json"), memory); err == nil {
			return older, nil
		}
	}
	return card, err
}

func (b *Backend) readCard(ctx context.Context, place *url.URL, memory *httpx.Hold) (*card, error) {
	request, err := backend.NewRequest(ctx, b.run, place.String(), nil, "")
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", httpx.JSON)
	request.Header.Set(sdk.SvcParamVersion, currentVersion)
	response, err := backend.Send(b.transport, request)
	if err != nil {
		return nil, fmt.Errorf("asking the A2A agent for its card: %w", err)
	}
	if response.StatusCode != http.StatusOK {
		failure := backend.BadStatus("the A2A agent, asked for its card,", "run.a2a", response.StatusCode)
		// This request holds nothing of a task, so the server's words may be passed on.
		if words := backend.Redact(b.run, backend.ErrorBody(response)); words != "" {
			failure.Answer.Error.Message += ": " + protocol.Clip(words, 500)
		}
		if response.StatusCode >= http.StatusInternalServerError {
			// A plain error is tried again.
			return nil, errors.New(failure.Error())
		}
		return nil, failure
	}
	body, err := memory.ReadAnswer(ctx, response, maxCard)
	if errors.Is(err, httpx.ErrAnswerTooLarge) {
		return nil, backend.AgentFault("the A2A agent's card is larger than 1 MiB")
	}
	if err != nil {
		return nil, fmt.Errorf("reading the A2A agent's card: %w", err)
	}
	defer memory.Return(int64(len(body)))
	var card card
	if problem := protocol.Unmarshal(body, &card); problem != nil {
		return nil, backend.AgentFault("the A2A agent's card cannot be read: %s; it begins %q",
			problem.Message, protocol.Clip(backend.Redact(b.run, string(body)), 100))
	}
	return &card, nil
}

type skill struct {
	ID          string     `json:"id"`
	Name        string     `json:"name"`
	Description string     `json:"description"`
	InputModes  inputModes `json:"inputModes"`
}

// skills lists the card's skills, with the defaults filled in. A card without skills has one, named after the agent.
func (c *card) skills() ([]skill, error) {
	var skills []skill
	if c.Skills != nil {
		if problem := protocol.Unmarshal(c.Skills, &skills); problem != nil {
			return nil, fmt.Errorf("the skills in the A2A agent's card cannot be read: %s", problem.Message)
		}
	}
	if len(skills) == 0 {
		skills = []skill{{Name: cmp.Or(c.Name, "agent"), Description: c.Description}}
	}
	for i := range skills {
		skills[i].ID = cmp.Or(skills[i].ID, skills[i].Name)
		if len(skills[i].InputModes) == 0 {
			skills[i].InputModes = c.InputModes
		}
	}
	return skills, nil
}

// modesOf returns the input modes of a skill. They are the card's defaults if the skill cannot be found or read.
func (c *card) modesOf(skillID string) inputModes {
	skills, _ := c.skills()
	for _, skill := range skills {
		if skillID != "" && skill.ID == skillID {
			return skill.InputModes
		}
	}
	return c.InputModes
}

// Describe implements backend.Describer.
func (b *Backend) Describe(ctx context.Context) ([]backend.Offer, error) {
	client, err := b.connect(ctx, nil)
	if err != nil {
		return nil, backend.RedactError(b.run, err)
	}
	skills, err := client.card.skills()
	var offers []backend.Offer
	for _, skill := range skills {
		offers = append(offers, backend.Offer{
			Name:        skill.ID,
			Description: cmp.Or(skill.Description, skill.Name),
			TakesText:   skill.InputModes.takesText() || !skill.InputModes.takesData(),
			TakesData:   skill.InputModes.takesData(),
		})
	}
	return offers, err
}
