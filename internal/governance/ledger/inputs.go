package ledger

import "time"

// inputsPause is how long a replica trusts what it has read of a capability's inputs. It is also the least time before
// a return to the previous digest counts as a change, since a delegate's replicas differ while they are updated.
const inputsPause = time.Minute

type capabilityKey struct{ appID, capabilityID string }

// seenInputs is a digest that the store held at some time.
type seenInputs struct {
	digest string
	at     time.Time
}

// NoteInputs stores the inputs_sha256 that a delegate states for a capability. If that is a change, it returns the
// digest that was replaced. It must come with an audit entry.
func (b *Batch) NoteInputs(appID, capabilityID, digest string) (replaced string) {
	key := capabilityKey{appID, capabilityID}
	if seen := b.cache.inputs[key]; seen.digest == digest && b.Now.Sub(seen.at) < inputsPause {
		return ""
	}
	var current, previous string
	var changedAt int64
	b.get([]any{&current, &previous, &changedAt},
		`SELECT digest, previous, changed_at FROM capability_inputs WHERE app_id = ? AND capability_id = ?`,
		appID, capabilityID)
	if digest == previous && b.Now.Sub(time.UnixMilli(changedAt)) < inputsPause {
		return ""
	}
	remember(b.cache.inputs, key, seenInputs{digest, b.Now})
	if digest == current {
		return ""
	}
	b.tx.Queue(`INSERT INTO capability_inputs (app_id, capability_id, digest, previous, changed_at)
		VALUES (?, ?, ?, ?, ?) ON CONFLICT (app_id, capability_id)
		DO UPDATE SET digest = excluded.digest, previous = excluded.previous, changed_at = excluded.changed_at`,
		appID, capabilityID, digest, current, b.Now.UnixMilli())
	return current
}
