package protocol

import (
	"cmp"
	"encoding/hex"
	"strconv"
)

// MaxListLength bounds the context types and the models of one delegation.
const MaxListLength = 256

// MaxChildren is the most sub-delegations that a result may list, and so the highest limits.max_children.
const MaxChildren = 1024

// maxReportLength is how much of a progress message is kept.
const maxReportLength = 1024

// First returns the first of the errors that is not nil.
func First(errs ...*Error) *Error { return cmp.Or(errs...) }

// Require returns nil if ok is true, and otherwise an error which says that the field at path has the problem.
func Require(ok bool, path, problem string) *Error {
	if ok {
		return nil
	}
	return Invalid(path, "%s", problem)
}

// RequireName returns an error unless the field at path is a valid name.
func RequireName(name, path string) *Error {
	return Require(ValidName(name), path, "must be "+NameRule)
}

// RequireLabel returns an error unless the field at path is a valid label.
func RequireLabel(label, path string) *Error {
	return Require(ValidLabel(label), path, "must be "+LabelRule)
}

// requireSeconds returns an error unless the field at path is at least one second.
func requireSeconds(seconds int, path string) *Error {
	return Require(seconds >= 1, path, "must be a whole number of seconds, 1 or more")
}

// RequireCount returns an error unless the field at path is given, and is a possible number of tokens.
func RequireCount(tokens *int64, path string) *Error {
	return Require(tokens != nil && validCount(*tokens), path, "must be a number from 0 to 1000000000000")
}

// OptionalID returns an error unless the field at path is empty or a valid id.
func OptionalID(id ID, path string) *Error {
	return Require(id == "" || id.Validate() == nil, path, "must be the id of a delegation")
}

func requireEach(list []string, path string, require func(item, path string) *Error) *Error {
	if len(list) > MaxListLength {
		return Invalid(path, "may list at most %d entries", MaxListLength)
	}
	for _, item := range list {
		if err := require(item, path); err != nil {
			return err
		}
	}
	return nil
}

func requireDigest(digest, path string) *Error {
	raw, err := hex.DecodeString(digest)
	return Require(digest == "" || err == nil && len(raw) == 32, path, "must be 64 hexadecimal digits")
}

func requireEnded(s Status) *Error {
	return Require(s.Ended(), "/status", "must be SUCCESS, PARTIAL, FAILED, TIMEOUT or REJECTED")
}

// Expect checks that the envelope is of this protocol version and of type t.
func (e Envelope) Expect(t MessageType) *Error {
	switch {
	case e.ProtocolVersion == "":
		return Invalid("/protocol_version", "is required")
	case e.ProtocolVersion != Version:
		return Errorf(CodeUnsupportedVersion, "protocol_version must be %q", Version)
	case e.MessageType != t:
		return Invalid("/message_type", "must be %q", t)
	}
	return nil
}

// Validate checks the form of each field. CheckChain checks the depth and the chain.
func (m *Delegate) Validate() *Error {
	return First(
		m.Expect(DelegateType(m.Continues)),
		m.DelegationID.Validate(),
		OptionalID(m.Continues, "/continues"),
		Require(len(m.StoredResults) <= MaxStoredResults, "/stored_results", "may list at most 16 entries"),
		RequireName(m.Originator, "/originator"),
		RequireName(m.Delegate, "/delegate"),
		RequireName(m.CapabilityID, "/capability_id"),
		Require(m.CallbackURL != "", "/callback_url", "is required"), // RFC 8.5
		requireSeconds(m.TimeoutSeconds, "/timeout_seconds"),         // RFC 8.5
		Require(len(m.Context.Sources) <= MaxListLength, "/context/acp_sources", "may list at most 256 entries"),
		Require(m.Context.Payload.IsObject(), "/context/payload", "must be an object keyed by context type"),
		requireSeconds(*cmp.Or(m.MaxExecutionSeconds, &m.TimeoutSeconds), "/max_execution_seconds"),
	)
}

// Validate checks the form of each field. It also shortens the errors of sub-delegations, and drops
// usage that cannot be read.
func (m *DelegateResult) Validate() *Error {
	if len(m.SubDelegations) > MaxChildren {
		return Invalid("/sub_delegations", "may list at most %d entries", MaxChildren)
	}
	for i := range m.SubDelegations {
		sub := &m.SubDelegations[i]
		// The RFC does not define the entries, so no field is required.
		validNames := ValidLabel(sub.Delegate) && ValidLabel(sub.CapabilityID) && ValidLabel(string(sub.Status))
		if !validNames || len(sub.DelegationID) > maxIDLength {
			return Invalid("/sub_delegations/"+strconv.Itoa(i), "must have short, plain names")
		}
		sub.Error = sub.Error.Brief()
		sub.Tokens = sub.Tokens.Reported()
	}
	m.Tokens = m.Tokens.Reported()
	if m.OutputEnd != nil && !m.OutputEnd.Valid() {
		m.OutputEnd = nil
	}
	return First(
		Require(m.Result == nil || ValidLabel(m.Result.SchemaVersion), "/result/schema_version", "must be "+LabelRule),
		m.Expect(TypeDelegateResult),
		m.DelegationID.Validate(),
		requireEnded(m.Status),
		Require(m.DurationMS >= 0, "/duration_ms", "must not be negative"),
	)
}

// Validate checks the form of each field.
func (m *Cancel) Validate() *Error { return First(m.Expect(TypeCancel), m.DelegationID.Validate()) }

// Validate checks the form of each field.
func (m *Progress) Validate() *Error {
	return First(m.Expect(TypeProgress), m.DelegationID.Validate(), m.Report.Validate())
}

// Validate checks the report, and shortens a long message.
func (r *Report) Validate() *Error {
	r.Message = Clip(r.Message, maxReportLength)
	r.Waiting = Label(r.Waiting)
	return First(
		Require(r.Sequence >= 0, "/sequence", "must not be negative"),
		Require(r.Fraction == nil || *r.Fraction >= 0 && *r.Fraction <= 1, "/fraction", "must be from 0 to 1"),
	)
}
