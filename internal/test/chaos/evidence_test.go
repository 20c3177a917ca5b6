package chaos

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

// evidence is all that the checker sees. It comes from the public APIs and the logs, never from the tables.
type evidence struct {
	witnessed
	jobs []job
	// hasReleased says that oldApp ran the released binary.
	hasReleased bool
	delegations map[protocol.ID]*agentapi.Delegation
	tasks       map[protocol.ID]agentapi.TaskSummary
	// loggedEnds counts the log lines, of all replicas and restarts, that announce an end.
	loggedEnds map[loggedLine]int
	audit      []audit.Entry
	head       audit.Head
	usage      map[string]ledger.Counts
	// spent is how much of each originator's budget is used, in the window that begins at day.
	spent map[string]int64
	day   time.Time
	// owed lists the work and the messages that were still waiting when the test stopped waiting for them.
	owed []string
}

type loggedLine struct {
	ID      protocol.ID `json:"delegation_id"`
	Message string      `json:"message"`
}

// endOf is the part of a delegation that must never change once it has ended.
func endOf(d *agentapi.Delegation) string {
	return string(protocol.Marshal([]any{d.Status, d.Error, d.EndedAt, d.Result, d.SubDelegations}))
}

func codeOf(err *protocol.Error) protocol.Code { return (&protocol.Outcome{Error: err}).ErrorCode() }

func (w *world) gather(jobs []job) *evidence {
	e := &evidence{
		jobs:        jobs,
		hasReleased: w.released != "",
		owed:        w.waitUntilIdle(),
		delegations: map[protocol.ID]*agentapi.Delegation{},
		tasks:       map[protocol.ID]agentapi.TaskSummary{},
		loggedEnds:  map[loggedLine]int{},
		usage:       map[string]ledger.Counts{},
		spent:       map[string]int64{},
	}
	w.note(func(seen *witnessed) { e.witnessed = *seen })
	for _, app := range apps {
		w.readSidecar(w.replicas[app][0], e)
	}
	for _, n := range w.nodes() {
		for text := range strings.Lines(n.Log()) {
			var line loggedLine
			if protocol.Unmarshal([]byte(text), &line) == nil && strings.HasSuffix(line.Message, " ended") &&
				!strings.Contains(line.Message, "had") {
				e.loggedEnds[line]++
			}
		}
	}
	e.audit, e.head = w.auditLog()
	for _, group := range get[ledger.Usage](w, w.mesh.Governance, "/v1/usage").Groups {
		e.usage[group.Key] = group.Counts
	}
	// If midnight passes meanwhile, the budgets start a new window and must be read again.
	today := func() time.Time { return time.Now().UTC().Truncate(24 * time.Hour) }
	for !e.day.Equal(today()) {
		e.day = today()
		for _, app := range apps {
			e.spent[app] = w.spent(app)
		}
	}
	return e
}

func (w *world) auditLog() (entries []audit.Entry, head audit.Head) {
	for after := int64(0); ; {
		page := get[audit.Page[audit.Entry]](w, w.mesh.Governance, fmt.Sprint("/v1/audit?limit=1000&after=", after))
		entries = append(entries, page.Entries...)
		if after = page.Next; after == 0 {
			return entries, page.Head
		}
	}
}

// waitUntilIdle waits until no work or message is waiting, and returns those that still are if it gives up. The mesh
// must be idle at two checks in a row, because a message that arrives can cause another.
func (w *world) waitUntilIdle() (busy []string) {
	until := time.Now().Add(meshtest.Patience)
	for idleChecks := 0; idleChecks < 2 && time.Now().Before(until); time.Sleep(100 * time.Millisecond) {
		busy = nil
		if w.working.Load() > 0 {
			busy = append(busy, "an agent is at work")
		}
		for role, proxy := range w.proxies {
			if !proxy.Idle() {
				busy = append(busy, "a message to "+role+" is under way")
			}
		}
		for _, app := range apps {
			if replicas := w.replicas[app]; len(replicas) > 0 {
				busy = append(busy, replicas[0].Backlog()...)
			}
		}
		idleChecks++
		if len(busy) > 0 {
			idleChecks = 0
		}
	}
	return busy
}

func (w *world) readSidecar(n *meshtest.Node, e *evidence) {
	for cursor := ""; ; {
		page := get[agentapi.DelegationPage](w, n, "/v1/delegations?limit=1000&cursor="+cursor)
		for _, d := range page.Delegations {
			e.delegations[d.DelegationID] = get[agentapi.Delegation](w, n, "/v1/delegations/"+string(d.DelegationID))
		}
		if cursor = page.NextCursor; cursor == "" {
			break
		}
	}
	for _, task := range n.Tasks() {
		if !isCheat(task.DelegationID) {
			e.tasks[task.DelegationID] = task
		}
	}
}

// spent finds, by dry runs, the largest reservation that the app's budget still allows.
func (w *world) spent(app string) int64 {
	client := w.mesh.GovernanceAs(app)
	fits, tooMuch := int64(0), int64(2*budget)
	for tooMuch-fits > 1 {
		tokens := (fits + tooMuch) / 2
		decision, err := client.Decide(w.ctx, &protocol.Request{
			Envelope:       protocol.NewEnvelope(protocol.TypeRequest),
			DelegationID:   protocol.NewID(time.Now()),
			AppID:          app,
			Delegate:       "anybody",
			CapabilityID:   "once",
			TimeoutSeconds: 1,
			MaxTokens:      &tokens,
			DryRun:         true,
		})
		require.NoError(w.t, err)
		if decision.Decision == protocol.Allow {
			fits = tokens
		} else {
			require.Equal(w.t, protocol.ReasonBudget, decision.ReasonCode)
			tooMuch = tokens
		}
	}
	return budget - fits
}

func (e *evidence) summary() string {
	counts := map[string]int{}
	for _, d := range e.delegations {
		counts[strings.TrimSpace(fmt.Sprintf("depth %d %s %s", d.DelegationDepth, d.Status, codeOf(d.Error)))]++
	}
	var lines []string
	for what, n := range counts {
		lines = append(lines, fmt.Sprintf("\n  %s: %d", what, n))
	}
	slices.Sort(lines)
	granted, answeredAtOnce := e.countShortPath()
	const format = "%d delegations (%d under a grant, %d answered at once), %d calls to agents, %d bad grants, " +
		"%d audit entries%s"
	return fmt.Sprintf(format, len(e.delegations), granted, answeredAtOnce, len(e.starts), len(e.cheats),
		len(e.audit), strings.Join(lines, ""))
}
