package chaos

import (
	"crypto/rand"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/protocol"
	"imdp/internal/protocol/signing"
	"imdp/internal/test/kit/testpeer"
)

const (
	// cheater is a sender that the test plays. It presents grants that must start nothing, each where a VERIFY would be
	// denied or the id is used. The ids of its delegations begin with its name.
	cheater = "cheater"

	cheatContext = `{"input":{}}`
	cheatSeconds = 10
	// cheatTries is how often a trick is tried before the run may end without it, and be vacuous.
	cheatTries = 20
	cheatPause = 500 * time.Millisecond
)

func isCheat(id protocol.ID) bool { return strings.HasPrefix(string(id), cheater) }

// offer is a DELEGATE of the cheater, and the grant that goes with it.
type offer struct {
	id                 protocol.ID
	to, context, grant string
}

// cheat is a bad grant that a sidecar has answered.
type cheat struct {
	id protocol.ID
	// kind is the breach if it has started work. honestStarts is how often a good grant may have started that id.
	kind         breach
	honestStarts int
}

// tricks each get a good offer, and present a bad one. They return nil if governance or the delegate did not answer.
var tricks = map[breach]func(*world, offer) *cheat{
	forgedGrant: func(w *world, o offer) *cheat {
		terms, _, _ := strings.Cut(o.grant, ".")
		o.id = newCheatID()
		o.grant = terms + "." + testpeer.Message{Key: "a key of the sender's own", Body: []byte(terms)}.Signature()
		return w.present(o)
	},
	foreignGrant: func(w *world, o offer) *cheat {
		o.context = `{"input":{"other":true}}`
		return w.present(o)
	},
	staleGrant: func(w *world, o offer) *cheat {
		async.Sleep(w.ctx, protocol.GrantLife)
		// The RECORD closes the ALLOW.
		receipt, err := w.mesh.GovernanceAs(cheater).Record(w.ctx, []protocol.Record{{
			DelegationID: o.id, AppID: cheater, Delegate: o.to, CapabilityID: "once", Status: protocol.StatusTimeout,
		}})
		if err != nil || len(receipt.Later)+len(receipt.Refused) > 0 {
			return nil
		}
		return w.present(o)
	},
	replayedGrant: func(w *world, o offer) *cheat {
		elsewhere := o
		elsewhere.to = otherWorker(o.to)
		var last *cheat
		for _, each := range []offer{o, o, elsewhere, o} {
			if last = w.present(each); last == nil {
				return nil
			}
		}
		last.honestStarts = 1
		return last
	},
}

func newCheatID() protocol.ID { return protocol.ID(cheater + "-" + rand.Text()) }

// startCheating repeats every trick until stop is called. That waits until each has been played once.
func (w *world) startCheating() (stop func()) {
	var stopped atomic.Bool
	var cheating sync.WaitGroup
	for kind, trick := range tricks {
		cheating.Go(func() {
			played := false
			for round := 0; async.Sleep(w.ctx, cheatPause); round++ {
				if stopped.Load() && (played || round >= cheatTries) {
					return
				}
				good := w.askForGrant(w.newWorkers[round%len(w.newWorkers)])
				if good.grant == "" {
					continue
				}
				if c := trick(w, good); c != nil {
					c.kind = kind
					w.note(func(seen *witnessed) { seen.cheats = append(seen.cheats, *c) })
					played = true
				}
			}
		})
	}
	return func() {
		stopped.Store(true)
		cheating.Wait()
	}
}

// askForGrant returns a good offer. It has no grant if governance is down or denies the work.
func (w *world) askForGrant(to string) offer {
	o := offer{id: newCheatID(), to: to, context: cheatContext}
	request := w.requestFor(o.id, job{From: cheater, To: to, Capability: "once"}, protocol.Raw(o.context))
	request.TimeoutSeconds = cheatSeconds
	request.WantsGrant = true
	if decision, err := w.mesh.GovernanceAs(cheater).Decide(w.ctx, request); err == nil {
		o.grant = decision.Grant
	}
	return o
}

// present sends an offer to every replica of its delegate. It returns nil unless one has accepted or refused it.
func (w *world) present(o offer) (answered *cheat) {
	delegate := w.cheater.NewDelegate(o.to, "once", o.context).With("delegation_id", string(o.id)).
		With("timeout_seconds", cheatSeconds).With("max_execution_seconds", cheatSeconds)
	for _, replica := range w.replicas[o.to] {
		message := w.cheater.Message(replica, testpeer.Delegate, delegate)
		message.Header.Set(signing.HeaderGrant, o.grant)
		answer, err := w.cheater.Try(message)
		accepted := answer.Status == http.StatusAccepted
		if err == nil && (accepted || answer.JSON().Text("error.code") == string(protocol.CodeGovernanceDenied)) {
			answered = &cheat{id: o.id}
		}
	}
	return answered
}

// No API says which path a delegation took, so the proxies look for these in the messages, alone or in batches.
var (
	grantedVerify = regexp.MustCompile(`"delegation_id":"([^"]+)"[^{}]*"granted":true`)
	resultMessage = regexp.MustCompile(`"DELEGATE_RESULT","delegation_id":"([^"]+)"[^{}]*"status":"SUCCESS"`)
)

// noteShortPath notes the work that started under a grant, and the results that came as the answer to a DELEGATE.
func (w *world) noteShortPath(request, answer []byte) {
	granted, answered := grantedVerify.FindAllSubmatch(request, -1), resultMessage.FindAllSubmatch(answer, -1)
	w.note(func(seen *witnessed) {
		for _, match := range granted {
			seen.granted[protocol.ID(match[1])] = true
		}
		for _, match := range answered {
			seen.answeredAtOnce[protocol.ID(match[1])] = true
		}
	})
}

// addQuickJobs does more jobs, one at a time, until a result has come as the answer to its DELEGATE. Under load, a slow
// machine may have had no result quick enough for that.
func (w *world) addQuickJobs(jobs []job) []job {
	for range 200 {
		var answered int
		w.note(func(seen *witnessed) { answered = len(seen.answeredAtOnce) })
		if answered > 0 {
			break
		}
		j := job{N: len(jobs), From: "a", To: w.newWorkers[0], Capability: "once", Fate: succeed}
		jobs = append(jobs, j)
		w.call(j)
	}
	return jobs
}

// countShortPath counts the sidecars' delegations that took each part of the short path.
func (e *evidence) countShortPath() (granted, answeredAtOnce int) {
	for id := range e.delegations {
		if e.granted[id] {
			granted++
		}
		if e.answeredAtOnce[id] {
			answeredAtOnce++
		}
	}
	return granted, answeredAtOnce
}

// checkGrants checks that no bad grant started work, and that the run took the short path.
func (c complaints) checkGrants(e *evidence) {
	played := map[breach]bool{}
	for _, each := range e.cheats {
		played[each.kind] = true
		starts := e.cheatStarts[each.id]
		c.unless(starts <= each.honestStarts, each.kind, "%s was started %d times", each.id, starts)
	}
	c.unless(len(played) == len(tricks), vacuous,
		"%d of %d kinds of bad grant were presented", len(played), len(tricks))
	granted, answeredAtOnce := e.countShortPath()
	c.unless(granted > 0, vacuous, "no work started under a grant")
	c.unless(answeredAtOnce > 0, vacuous, "no result came as the answer to a DELEGATE")
}
