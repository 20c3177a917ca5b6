package e2e

import (
	"bytes"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/governance/audit"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
)

// The anti-patterns of RFC section 8, each tried by an agent whose sidecar is honest.

func TestAgentCannotDelegateInACircle(t *testing.T) {
	t.Parallel()
	s := startStage(t, meshtest.Spec{Apps: []meshtest.App{stageApp("a", "echo_a"), stageApp("b", "work", "echo_b")}})
	a := s.app("a")
	parent := s.hand(a, s.job("b", "work"))
	for name, try := range map[string]struct {
		from    *localclient.Client
		request *agentapi.Request
	}{
		"to itself":                      {a, s.job("a", "echo_a")},
		"back to the originator":         {parent.Client, s.job("a", "echo_a")},
		"back, without naming the peer":  {parent.Client, s.job("", "echo_a")},
		"to itself, as a sub-delegation": {parent.Client, s.job("b", "echo_b")},
	} {
		s.run(name, func(t *testing.T, s *stage) {
			id := s.refused(try.from, try.request, protocol.CodeCircularDelegation).DelegationID
			assert.Nil(t, s.task("a", id), "the sender let it out")
			record := s.recorded(id)
			assert.Equal(t, "a", record.Originator)
			assert.Equal(t, protocol.CodeCircularDelegation, record.ErrorCode)
			assert.Zero(t, record.Tokens)
		})
	}
	s.run("by writing a chain of its own", func(_ *testing.T, s *stage) {
		for _, field := range []string{`"chain":[]`, `"originator":"b"`, `"delegation_id":"del-1"`, `"delegation_depth":0`} {
			s.answers(
				http.StatusBadRequest,
				parent.Client,
				http.MethodPost,
				"/v1/delegations",
				`{"capability_id":"echo_a","context":{"input":{}},`+field+`}`,
			)
		}
	})
	assert.Len(t, s.finish(a, parent, `{"data":{}}`).SubDelegations, 3, "the originator sees what was tried")
}

func TestAgentCannotDelegateAThirdHop(t *testing.T) {
	t.Parallel()
	s := startStage(
		t,
		meshtest.Spec{
			Apps: []meshtest.App{stageApp("a"), stageApp("b", "work"), stageApp("c", "work"), stageApp("d", "echo")},
		},
	)
	first := s.hand(s.app("a"), s.job("b", "work"))
	second := s.hand(first.Client, s.job("c", "work"))
	assert.True(t, first.CanDelegate)
	assert.False(t, second.CanDelegate)

	for _, delegate := range []string{"d", ""} {
		id := s.refused(second.Client, s.job(delegate, "echo"), protocol.CodeMaxDepthExceeded).DelegationID
		assert.Equal(t, protocol.Chain{"a", "b", "c"}, id.Chain("a"))
		assert.Nil(t, s.task("d", id), "the sender let it out")
		record := s.recorded(id)
		assert.Equal(t, protocol.CodeMaxDepthExceeded, record.ErrorCode)
		assert.Equal(t, second.DelegationID, record.ParentID)
	}
	dry, err := second.DryRun(t.Context(), s.job("d", "echo"))
	require.NoError(t, err)
	require.False(t, dry.Allowed)
	assert.Equal(t, protocol.CodeMaxDepthExceeded, dry.Error.Code)
}

// weakAndStrong lets "a" do little and "b" anything, so whatever b does for a shows whose policy was applied.
const weakAndStrong = `
originators:
  - app_id: a
    consent_tier: 1
    models: [small, medium]
    budget: {tokens: 1000, per: 365d, default_max_tokens: 100}
    may_delegate:
      - {id: to-b, to: b, capabilities: [work], context_types: [input]}
      - {id: via-b, to: c, via: [b], capabilities: [echo, echo_tier, echo_model, echo_costly, echo_records], context_types: [input]}
  - app_id: b
    consent_tier: 9
    models: ["*"]
    may_delegate:
      - {id: anything, to: "*", capabilities: ["*"], context_types: ["*"]}
`

// guardedApp has one capability that weakAndStrong allows to "a", and those of guardedReasons.
func guardedApp() meshtest.App {
	return meshtest.App{ID: "c", Capabilities: meshtest.Capability("echo", "models: [medium, large]") +
		meshtest.Capability("echo_admin") +
		meshtest.Capability("echo_tier", "consent_tier: 2") +
		meshtest.Capability("echo_model", "models: [large]") +
		meshtest.Capability("echo_costly", "max_tokens: 950") +
		strings.Replace(meshtest.Capability("echo_records"), "}]", `}, {context_type: records, required: false}]`, 1)}
}

var guardedReasons = map[string]protocol.ReasonCode{
	"echo_admin": protocol.ReasonNoRule, "echo_tier": protocol.ReasonConsentTier, "echo_model": protocol.ReasonModel,
	"echo_costly": protocol.ReasonBudget, "echo_records": protocol.ReasonContextType,
}

func TestAgentCannotExceedTheOriginatorsAuthority(t *testing.T) {
	t.Parallel()
	s := startStage(
		t,
		meshtest.Spec{Policy: weakAndStrong, Apps: []meshtest.App{stageApp("a"), stageApp("b", "work"), guardedApp()}},
	)
	root := s.job("b", "work")
	root.UserID = "user-7"
	parent := s.hand(s.app("a"), root)

	for capability, reason := range guardedReasons {
		s.run(string(reason), func(t *testing.T, s *stage) {
			request := &agentapi.Request{CapabilityID: capability, Context: protocol.Raw(`{"input":{},"records":{}}`)}
			s.succeeds(s.app("b"), request)
			d := s.refused(parent.Client, request, protocol.CodeGovernanceDenied)
			assert.Equal(t, reason, d.Error.ReasonCode, d.Error.Message)
			assert.Equal(
				t,
				reason == protocol.ReasonBudget,
				d.Error.RetryAfterSeconds > 0,
				"only a budget comes back with time",
			)
			assert.Nil(t, s.task("c", d.DelegationID), "the sender let it out")
		})
	}
	s.run("a rule with via gives the originator nothing directly", func(t *testing.T, s *stage) {
		assert.Equal(
			t,
			protocol.ReasonNoRule,
			s.refused(s.app("a"), s.job("c", "echo"), protocol.CodeGovernanceDenied).Error.ReasonCode,
		)
	})
	s.run("nor can it act for another user", func(_ *testing.T, s *stage) {
		s.answers(
			http.StatusBadRequest,
			parent.Client,
			http.MethodPost,
			"/v1/delegations",
			`{"capability_id":"echo","context":{"input":{}},"user_id":"admin"}`,
		)
	})
	s.run("both agents are told the originator's terms", func(t *testing.T, s *stage) {
		terms := protocol.Governance{
			AppID:       "a",
			UserID:      "user-7",
			MaxTokens:   new(int64(100)),
			Models:      []string{"small", "medium"},
			ConsentTier: 1,
		}
		assert.ElementsMatch(t, terms.Models, parent.Governance.Models)
		terms.Models = []string{"medium"}
		assert.Equal(t, terms, s.hand(parent.Client, s.job("c", "echo")).Governance)
	})
}

// The markers are searched for as bytes, so each is found wherever it was written.
const (
	withheldMarker = "withheld-7f3a91c2"
	declaredMarker = "declared-5b80d4e6"
)

// orderCapability takes `input` with only `note` and `items[].sku`.
func orderCapability(id string) string {
	return strings.Replace(meshtest.Capability(id), "}]", `, schema: {type: object, required: [note], properties: {
        note: {type: string}, items: {type: array, items: {type: object, properties: {sku: {type: integer}}}}}}}]`, 1)
}

// stored reports whether any file of a node's store has the marker, the write-ahead log and freed pages included.
func (s *stage) stored(node *meshtest.Node, marker string) (found bool) {
	s.t.Helper()
	dir := filepath.Dir(node.Store)
	if strings.HasPrefix(node.Store, "postgres://") {
		conn, err := pgx.Connect(s.t.Context(), node.Store)
		require.NoError(s.t, err)
		defer conn.Close(s.t.Context())
		require.NoError(s.t, conn.QueryRow(s.t.Context(), "SHOW data_directory").Scan(&dir))
	}
	require.NoError(s.t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		// A folder, or a file that has just gone, reads as empty.
		content, _ := os.ReadFile(path)
		found = found || bytes.Contains(content, []byte(marker))
		return nil
	}))
	return found
}

func TestAgentCannotLeakUndeclaredContext(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		wire := &stageWire{t: t}
		s := startStage(
			t,
			meshtest.Spec{
				NewStore: newStore,
				Front:    wire.front,
				Env:      []string{"IMDP_LOG_LEVEL=debug"},
				Apps: []meshtest.App{
					stageApp(
						"a",
					),
					{ID: "b", Capabilities: orderCapability("work")},
					{ID: "c", Capabilities: orderCapability("echo")},
				},
			},
		)
		fill := strings.NewReplacer("WITHHELD", withheldMarker, "DECLARED", declaredMarker).Replace
		everything := func(capabilityID, note string) *agentapi.Request {
			return &agentapi.Request{CapabilityID: capabilityID, Context: protocol.Raw(fill(
				`{"input":{"note":` + note + `,"card":"WITHHELD","Note":"WITHHELD","items":[{"sku":1,"cost":"WITHHELD"}]},"login":{"password":"WITHHELD"}}`,
			))}
		}
		scoped := fill(`{"input":{"note":"DECLARED","items":[{"sku":1}]}}`)
		withheld := []string{"/input/card", "/input/Note", "/input/items/0/cost", "/login"}
		a := s.app("a")

		root, err := a.Delegate(t.Context(), everything("work", `"DECLARED"`), localclient.Options{IdempotencyKey: "k"})
		require.NoError(t, err)
		parent := s.call(root.DelegationID, 1)
		assert.Equal(t, scoped, string(parent.Context))
		child := s.succeeds(parent.Client, everything("echo", `"DECLARED"`))
		assert.Equal(t, scoped, string(child.Result.Data))
		assert.ElementsMatch(t, withheld, child.Withheld)

		// Refusals and dry runs take other paths, and their messages must not quote a value either.
		invalid := s.refused(a, everything("work", `["WITHHELD"]`), protocol.CodeContextInvalid)
		assert.Equal(t, "/input/note", invalid.Error.Details[0].Path)
		assert.NotContains(t, string(protocol.Marshal(invalid)), withheldMarker)
		missing := s.refused(a, everything("nothing", `"WITHHELD"`), protocol.CodeCapabilityNotFound)
		_, err = a.DryRun(t.Context(), everything("work", `"WITHHELD"`))
		require.NoError(t, err)
		assert.NotContains(
			t,
			s.answers(
				http.StatusBadRequest,
				a,
				http.MethodPost,
				"/v1/delegations",
				fill(`{"context":{"input":"WITHHELD`),
			),
			withheldMarker,
		)

		assert.ElementsMatch(t, withheld, s.finish(a, parent, `{"data":{}}`).Withheld)
		for _, id := range []protocol.ID{root.DelegationID, child.DelegationID, invalid.DelegationID, missing.DelegationID} {
			s.recorded(id)
		}
		require.Contains(t, wire.String(), declaredMarker, "the search of the wire finds nothing at all")
		require.True(t, s.stored(s.Node("a"), declaredMarker), "the search of the store finds nothing at all")
		require.Contains(t, s.Governance.Log(), `"level":"debug"`)
		assert.NotContains(t, wire.String(), withheldMarker)
		assert.NotContains(t, wire.String(), "/input/card", "even the names of withheld fields stay with the sender")
		for _, node := range []*meshtest.Node{s.Node("a"), s.Node("b"), s.Node("c"), s.Governance} {
			assert.False(t, s.stored(node, withheldMarker), "the store of %s", node.ID)
			for _, secret := range []string{withheldMarker, declaredMarker, parent.Sidecar.Token, node.Token, meshtest.Key("a", "b")} {
				assert.NotContains(t, node.Log(), secret, "the log of %s", node.ID)
			}
		}
	})
}

func TestAgentCannotFireAndForget(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		s := startStage(t, meshtest.Spec{NewStore: newStore, Apps: []meshtest.App{
			stageApp("a"),
			{
				ID: "b",
				Capabilities: meshtest.Capability(
					"work",
				) + meshtest.Capability(
					"brief",
					"max_execution_seconds: 3",
					"max_tokens: 50",
				),
			},
			stageApp("c", "work"),
		}})
		a := s.app("a")
		s.run("work that nobody finishes or asks after is recorded as TIMEOUT", func(t *testing.T, s *stage) {
			call := s.hand(a, s.job("b", "brief"))
			call.detach()
			record := s.recorded(call.DelegationID)
			assert.Equal(t, string(protocol.StatusTimeout), record.Outcome)
			assert.Equal(t, audit.Assumed, record.Settlement)
			assert.EqualValues(t, 50, record.Tokens)
			s.ends(a, call.DelegationID, protocol.StatusTimeout, protocol.CodeDeadlineExceeded)
			s.awaitTask("b", call.DelegationID, agentapi.TaskEnded)
		})
		s.run("a child that its parent walks away from is cancelled", func(t *testing.T, s *stage) {
			parent := s.hand(a, s.job("b", "work"))
			child := s.hand(parent.Client, s.job("c", "work"))
			d := s.finish(a, parent, `{"data":{}}`)
			require.Len(t, d.SubDelegations, 1)
			assert.Equal(t, protocol.StatusFailed, d.SubDelegations[0].Status)
			s.awaitAbort(child)
			assert.Equal(t, protocol.CodeCancelled, s.recorded(child.DelegationID).ErrorCode)
		})
		s.run("there is no way to ask for no timeout", func(_ *testing.T, s *stage) {
			for _, seconds := range []string{"0", "-1", "86401", `"never"`} {
				s.answers(
					http.StatusBadRequest,
					a,
					http.MethodPost,
					"/v1/delegations",
					`{"capability_id":"work","context":{"input":{}},"timeout_seconds":`+seconds+`}`,
				)
			}
		})
	})
}
