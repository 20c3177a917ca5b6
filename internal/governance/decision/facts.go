package decision

import (
	"crypto/rand"
	"fmt"
	"strings"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
)

// keepStated copies into a new delegation what its REQUEST states, so that it can be judged now and again later.
func keepStated(d *ledger.Delegation, r *protocol.Request) {
	d.Terms.InputsSHA256 = strings.ToLower(r.InputsSHA256)
	d.Terms.Continues = r.Continues
	d.Terms.ConversationID = r.ConversationID
	d.Terms.Needs = &ledger.Needs{Models: r.Models, ConsentTier: r.ConsentTier, MaxTokens: r.MaxTokens}
	d.Facts = r.Facts
	if d.Facts != "" {
		d.FactsSalt = rand.Text()
		d.FactsSHA256 = audit.FactsDigest(d.FactsSalt, d.Facts)
	}
}

// statesFacts reports whether the author of a message knows of facts. One that does always states inputs_sha256, so
// that having no facts can be told from not knowing of them.
func statesFacts(r *protocol.Request) bool { return r.InputsSHA256 != "" || r.Facts != "" }

// statedFacts is statesFacts for the REQUEST of d.
func statedFacts(d *ledger.Delegation) bool { return d.Terms.InputsSHA256 != "" || d.FactsSHA256 != "" }

// repeatsFacts reports whether a repeated REQUEST agrees with the first. During an upgrade, either one may have passed
// through a process that knows nothing of facts. The answer is then the first one, which VERIFY holds to its facts.
func repeatsFacts(d *ledger.Delegation, r *protocol.Request) bool {
	if !statedFacts(d) || !statesFacts(r) {
		return true
	}
	return (d.Facts == r.Facts || d.FactsErased()) && strings.EqualFold(d.Terms.InputsSHA256, r.InputsSHA256)
}

// checkSameFacts returns a denial unless the delegate confirms the facts that were judged and stored.
func checkSameFacts(d *ledger.Delegation, r *protocol.Request) *protocol.Decision {
	// Work that has no facts, and whose ALLOW did not depend on that, goes on while its schemas are being changed.
	bound := d.Terms.ReadFacts || d.FactsSHA256 != ""
	switch {
	case !bound && (!statedFacts(d) || r.Facts == ""):
		return nil
	case d.FactsErased():
		return deny(protocol.ReasonNotRequested,
			"the facts of the ALLOW were erased with its user, and cannot be compared; the work needs a new delegation")
	case !statesFacts(r):
		return deny(protocol.ReasonNotRequested,
			"the ALLOW depends on facts, and the sidecar of %s does not state them; it must be upgraded", d.Delegate)
	case !statedFacts(d) && r.Facts != "":
		return deny(protocol.ReasonNotRequested,
			"the ALLOW depends on facts, and the sender stated none; its sidecar must be upgraded")
	case d.Terms.InputsSHA256 != "" && !strings.EqualFold(d.Terms.InputsSHA256, r.InputsSHA256):
		return deny(protocol.ReasonNotRequested, "inputs_sha256 is not that of the ALLOW; "+requestAgain)
	case d.Facts != r.Facts:
		return deny(protocol.ReasonNotRequested,
			"the facts that arrived are not those of the ALLOW; the sender must send the context that it requested")
	}
	return nil
}

// noteInputs adds an audit entry if a VERIFY shows that the inputs of d's capability have changed. Only the delegate's
// own word counts, so no sender can cause such an entry.
func (j *judge) noteInputs(d *ledger.Delegation, r *protocol.Request) {
	if r.InputsSHA256 == "" || r.CapabilityID != d.CapabilityID {
		return
	}
	digest := strings.ToLower(r.InputsSHA256)
	if replaced := j.NoteInputs(d.Delegate, d.CapabilityID, digest); replaced != "" {
		j.Append(audit.Entry{
			Event: audit.EventInputs, Signer: d.Delegate, Delegate: d.Delegate, CapabilityID: d.CapabilityID,
			Reason: fmt.Sprintf("inputs_sha256 changed from %s to %s", replaced, digest),
		})
	}
}
