package render

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/plain"
	"imdp/internal/protocol"
)

// Delegations writes the delegations that a sidecar made.
func Delegations(w io.Writer, list []agentapi.Summary) {
	var rows [][]string
	for _, d := range list {
		var duration, tokens string
		if d.Status.Ended() {
			duration = formatMillis(d.DurationMS)
		}
		if d.Tokens != nil {
			tokens = count(d.Tokens.Used())
		}
		note := code(d.Error)
		if d.WaitingFor != "" {
			note = waiting(d.WaitingFor, d.Approval)
		}
		if d.Asks() {
			note = questionNote(d.Question)
		}
		note = cmp.Or(shortFirstLine(d.WaitingReason), note)
		rows = append(rows, []string{
			string(d.DelegationID), age(d.CreatedAt), d.Delegate, d.CapabilityID, string(Status(d.Status, d.Error)),
			duration, tokens, note,
		})
	}
	table(w, "ID AGE TO CAPABILITY STATUS TOOK TOKENS NOTE", rows)
}

// Tasks writes the work that a sidecar was sent.
func Tasks(w io.Writer, list []agentapi.TaskSummary) {
	var rows [][]string
	for _, t := range list {
		status := Status(t.Status, t.Error)
		var note string
		if status != protocol.StatusInputRequired {
			note = code(t.Error)
		}
		if !t.Status.Ended() {
			note = string(t.State)
		} else if t.ResultOwed {
			note = strings.TrimSpace(note + " result not yet delivered")
		}
		rows = append(rows, []string{
			string(t.DelegationID), age(t.CreatedAt), t.Sender, t.CapabilityID, string(status),
			strconv.Itoa(t.Attempt), note,
		})
	}
	table(w, "ID AGE FROM CAPABILITY STATUS ATTEMPT NOTE", rows)
}

// Offers writes one row for each capability of each peer.
func Offers(w io.Writer, offers []agentapi.Offer) {
	var rows, leftOut [][]string
	for _, o := range offers {
		if o.LeftOut != nil {
			leftOut = append(leftOut, []string{o.ID, o.AppID, string(o.LeftOut.ReasonCode), o.LeftOut.Reason})
			continue
		}
		var inputs []string
		for _, input := range o.Inputs {
			if input.Required {
				inputs = append(inputs, input.ContextType)
			} else {
				inputs = append(inputs, "["+input.ContextType+"]")
			}
		}
		rows = append(rows,
			[]string{o.ID, o.AppID, strings.Join(inputs, ","), o.Output.ContextType, shortFirstLine(o.Description)})
	}
	table(w, "CAPABILITY PEER TAKES GIVES DESCRIPTION", rows)
	if leftOut != nil {
		fmt.Fprintln(w, "\nLeft out:")
		table(w, "CAPABILITY PEER CODE REASON", leftOut)
	}
}

// Offer writes all that a caller needs to know of one capability.
func Offer(w io.Writer, o agentapi.Offer) {
	fmt.Fprintln(w, plain.Line(o.ID+" at "+o.AppID))
	if o.LeftOut != nil {
		field(w, "  ", "left out", o.LeftOut.Reason)
	}
	field(w, "  ", "does", o.Description)
	for _, input := range o.Inputs {
		version := input.SchemaVersion
		if !input.Required {
			version += " (optional)"
		}
		field(w, "  ", "takes", contextType(input.ContextType, version, input.Description, input.Schema))
	}
	field(w, "  ", "gives",
		contextType(o.Output.ContextType, o.Output.SchemaVersion, o.Output.Description, o.Output.Schema))
	field(w, "  ", "time limit", formatMillis(int64(o.MaxExecutionSeconds)*1000))
	if o.MaxTokens != nil {
		field(w, "  ", "reserves", count(*o.MaxTokens)+" tokens")
	}
	field(w, "  ", "models", strings.Join(o.Models, ", "))
	field(w, "  ", "consent", "tier "+strconv.Itoa(o.ConsentTier))
}

func contextType(name, version, description string, schema protocol.Raw) string {
	var b strings.Builder
	fmt.Fprintln(&b, strings.TrimSuffix(name+" "+version+": "+description, ": "))
	if schema != nil {
		Value(&b, schema)
	}
	return b.String()
}

// Peers writes the parties that a sidecar calls, one row for each key.
func Peers(w io.Writer, peers *agentapi.Peers) {
	var rows [][]string
	parties := append([]agentapi.Peer{peers.Governance}, peers.Peers...)
	for _, p := range parties {
		state := "down"
		if p.Reachable == nil {
			state = "not called yet"
		} else if *p.Reachable {
			state = "up"
		}
		for _, key := range p.Keys {
			use := "verifies"
			if key.Signs {
				use = "signs"
			}
			ours, theirs := "shared", "shared"
			if key.Identity != nil && key.PublicKey != nil {
				ours, theirs = key.Identity.Short(), key.PublicKey.Short()
			}
			rows = append(rows, []string{
				p.AppID, p.URL, state, key.Fingerprint, use, age(key.LastSent), age(key.LastReceived), ours, theirs,
				string(p.Source),
			})
		}
	}
	table(w, "PEER URL STATE KEY USE SENT RECEIVED OURS THEIRS FROM", rows)
	watch(w, peers.Watch)
	for _, p := range parties {
		if p.LastError != "" {
			fmt.Fprintf(w, "\n%s\n", plain.Line(p.AppID+": "+p.LastError))
		}
	}
	for _, problem := range peers.NotifyProblems {
		fmt.Fprintf(w, "\n%s\n", plain.Line(problem))
	}
}

// watch writes the state of a sidecar's watch. The sidecar of the first release reports none.
func watch(w io.Writer, status *agentapi.Watch) {
	if status == nil {
		return
	}
	line := "watch: " + string(status.State)
	if status.DirectoryVersion != 0 {
		line += fmt.Sprintf(", directory version %d", status.DirectoryVersion)
	}
	if status.LastError != "" {
		line += ": " + status.LastError
	}
	fmt.Fprintf(w, "\n%s\n", plain.Line(line))
	for _, problem := range status.Problems {
		fmt.Fprintln(w, plain.Line("directory: "+problem))
	}
}
