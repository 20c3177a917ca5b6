package protocol

// Permissions are the part of an originator's policy that does not depend on what it has used (RFC 8.3).
type Permissions struct {
	// AppID is "*" for the entry that covers the apps without one of their own.
	AppID       string   `json:"app_id"`
	ConsentTier int      `json:"consent_tier,omitzero"`
	Models      []string `json:"models,omitempty"`
	Rules       []Rule   `json:"rules,omitempty"`
}

// Rule allows some capabilities of one delegate, with some context types.
type Rule struct {
	// ID stays in governance.
	ID string `json:"-"`
	To string `json:"to"`
	// Via lists the apps whose sub-delegations the rule is for. Nil means any depth.
	Via          []string `json:"via,omitempty"`
	Capabilities []string `json:"capabilities,omitempty"`
	ContextTypes []string `json:"context_types,omitempty"`
}

// PolicyPart is the part of the policy that concerns one app. Its sidecar uses it to leave out of its lists what no
// rule could allow. It decides nothing.
type PolicyPart struct {
	// Digest changes whenever the rest does.
	Digest string `json:"digest"`
	// Originators has the entry that covers the app itself, and the entries that allow a first hop to it. Each has only
	// the rules for hops that this app could send.
	Originators []Permissions `json:"originators,omitempty"`
	// Omitted names the other apps that have an entry of their own, so that the entry "*" is not taken for theirs. It
	// is empty unless that entry is among Originators.
	Omitted []string `json:"omitted,omitempty"`
	// Denies are the items of `deny` that have no condition. They hold for every originator.
	Denies []Rule `json:"denies,omitempty"`
	// TooLarge says that the part is too large to send. Only Digest is set then.
	TooLarge bool `json:"too_large,omitzero"`
}

// MaxPolicyPart is roughly the most bytes that an encoded PolicyPart takes.
const MaxPolicyPart = 4 << 20
