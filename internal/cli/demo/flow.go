package demo

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"imdp/internal/cli/demo/agents"
	"imdp/internal/cli/demo/iam"
	"imdp/internal/platform/async"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

const lastStep = 10

// narrator prints the messages that the tap observes as the steps of RFC 5.1.
type narrator struct {
	screen
	// shown lists the steps of the user's own delegation that have been printed.
	shown []int
	// open holds the delegations for which governance has had a REQUEST but no RECORD yet.
	open map[protocol.ID]bool
	// recorded is raised when open becomes empty.
	recorded async.Signal
}

// showFlow sends the user's request, and shows each step as it passes.
func showFlow(ctx context.Context, m *mesh, s screen, file []byte) (*agents.Reply, error) {
	s.heading("One delegation, watched on the wire", "RFC-013 5.1")
	n := &narrator{screen: s, open: map[protocol.ID]bool{}, recorded: async.NewSignal()}
	m.tap.watch(n.narrate)
	defer m.tap.watch(nil)
	reply, err := ask(ctx, m, file)
	if err != nil {
		return nil, err
	}
	if reply.Conversion == nil {
		return nil, fmt.Errorf("the delegation ended %s: %s", reply.Status, reply.Summary)
	}
	// A real user does not wait for the RECORD. The demo does, so that it prints the steps in the RFC's order.
	select {
	case <-n.recorded:
	case <-ctx.Done():
		return nil, fmt.Errorf("governance got no RECORD: %w", ctx.Err())
	}
	m.tap.watch(nil)
	n.step(lastStep, false, "user ← "+short(IdentityAgent), "Summary", "computed from the result:")
	for step := 1; step <= lastStep; step++ {
		if !slices.Contains(n.shown, step) {
			return nil, fmt.Errorf("step %d was never seen", step)
		}
	}
	return reply, nil
}

// ask posts the file to the identity agent, as a user would.
func ask(ctx context.Context, m *mesh, file []byte) (*agents.Reply, error) {
	agent := m.local[IdentityAgent]
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, agent.URL+agents.PathConvert,
		bytes.NewReader(file))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+agent.Token)
	response, err := m.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	body, err := copyOf(&response.Body)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		return nil, httpx.ReadProblem(response.StatusCode, body)
	}
	return decode[agents.Reply](body), nil
}

// decode reads a message for display. It ignores errors, because the message's real recipient checks it.
func decode[T any](data []byte) *T {
	var message T
	_ = protocol.Unmarshal(data, &message)
	return &message
}

func (n *narrator) narrate(o observation) {
	// A sidecar also asks other peers what they offer. Only the hops of the example are shown.
	onPath := o.from == identity && o.to == analytics || o.from == analytics && o.to == runbook
	if o.path == protocol.PathCapabilities && !onPath {
		return
	}
	if task := o.task; task != nil {
		n.step(7, task.DelegationDepth > 1, short(o.to), "Execute",
			fmt.Sprintf("%s under %s's authority", task.CapabilityID, short(task.Governance.AppID)))
	} else if o.status == 0 {
		n.request(o)
	} else if o.status == http.StatusOK {
		n.answer(o)
	}
}

func (n *narrator) request(o observation) {
	out := short(o.from) + " → " + short(o.to)
	child := o.from != identity && o.to != identity
	switch o.path {
	case agents.PathConvert:
		if source, err := iam.Parse("", o.request); err == nil {
			n.step(1, false, "user → "+short(o.to), "Request", "convert "+policies(len(source.Policies))+" to IAM")
		}
	case protocol.PathCapabilities:
		n.step(2, o.from != identity, out, "CAPABILITY_QUERY", "")
	case protocol.PathRequest:
		r := decode[protocol.Request](o.request)
		n.open[r.DelegationID] = true
		n.step(4, child, out, "REQUEST", fmt.Sprintf("may %s use %s?", short(r.AppID), r.CapabilityID))
	case protocol.PathDelegate:
		d := decode[protocol.Delegate](o.request)
		n.step(6, child, out, "DELEGATE", fmt.Sprintf("%s, %s, depth %d",
			d.Context.Sources[0].ContextType, size(d.Context.Payload), d.DelegationDepth))
	case protocol.PathResult:
		r := decode[protocol.DelegateResult](o.request)
		n.step(8, child, short(o.to)+" ← "+short(o.from), "DELEGATE_RESULT",
			fmt.Sprintf("%s in %d ms, %s", r.Status, r.DurationMS, size(o.request)))
	}
}

func (n *narrator) answer(o observation) {
	back := short(o.from) + " ← " + short(o.to)
	child := o.from != identity
	switch o.path {
	case protocol.PathCapabilities:
		type manifest struct {
			Capabilities []struct {
				ID string `json:"capability_id"`
			} `json:"capabilities"`
		}
		var offered []string
		for _, capability := range decode[manifest](o.answer).Capabilities {
			offered = append(offered, capability.ID)
		}
		n.step(3, child, back, "Manifest", "offers "+cmp.Or(strings.Join(offered, ", "), "nothing"))
	case protocol.PathRequest:
		d := decode[protocol.Decision](o.answer)
		n.step(5, child, back, string(d.Decision), strings.TrimSpace("by the rule "+d.RuleID+" "+d.Reason))
	case protocol.PathVerify:
		n.step(0, o.from == runbook, short(o.from)+" ⇄ "+short(o.to), "VERIFY",
			"was this really allowed? "+string(decode[protocol.Decision](o.answer).Decision))
	case protocol.PathRecord:
		postponed := decode[protocol.Receipt](o.answer).Later
		for i, record := range decode[protocol.Records](o.request).Records {
			if slices.Contains(postponed, i) {
				continue
			}
			usage := "no tokens reported"
			if record.Tokens != nil {
				usage = fmt.Sprintf("%d tokens used", record.Tokens.Used())
			}
			n.step(9, child, short(o.from)+" → "+short(o.to), "RECORD", fmt.Sprintf("%s, %s", record.Status, usage))
			delete(n.open, record.DelegationID)
			if len(n.open) == 0 {
				n.recorded.Raise()
			}
		}
	}
}

// step prints one line. The steps of the sub-delegation are indented. Step 0 is for a message that is not in the RFC.
func (n *narrator) step(step int, child bool, route, what, detail string) {
	number := fmt.Sprintf("%2d", step)
	if step == 0 {
		number = "  "
	}
	text := strings.TrimRight(fmt.Sprintf("%-16s %s", what, detail), " ")
	if child {
		n.line("      %s", n.paint(faint, fmt.Sprintf("│ %s %-23s %s", number[1:], route, text)))
		return
	}
	n.shown = append(n.shown, step)
	n.line("  %s  %-27s %s%s", n.paint(bold, number), route, n.paint(cyan, what), text[len(what):])
}

func size(data []byte) string { return humanize.Bytes(uint64(len(data))) }

func policies(n int) string { return english.Plural(n, "policy", "policies") }
