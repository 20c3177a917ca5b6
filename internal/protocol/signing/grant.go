package signing

import (
	"encoding/base64"
	"slices"
	"strconv"
	"strings"

	"imdp/internal/protocol"
)

// HeaderGrant carries a sealed grant with a DELEGATE.
const HeaderGrant = "X-Imdp-Grant"

// MaxGrant is the length of the longest sealed grant. Common proxies pass a header of this size.
const MaxGrant = 2048

// SealGrant returns a grant for exactly the work that a REQUEST states. The key is the one that governance shares with
// the delegate, so the sender can neither make nor change a grant.
func (k Key) SealGrant(grant *protocol.Grant, work *protocol.Request) string {
	body := protocol.Marshal(grant)
	return base64.RawURLEncoding.EncodeToString(body) + "." + k.signGrant(body, work).hex()
}

// OpenGrant returns the grant if it was sealed with this key for exactly this work, and otherwise nil. A delegate
// states the work as it would in a VERIFY: from its own manifest, and from the context that arrived.
func (k Key) OpenGrant(sealed string, work *protocol.Request) *protocol.Grant {
	if len(sealed) > MaxGrant {
		return nil
	}
	encoded, digits, _ := strings.Cut(sealed, ".")
	body, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil {
		return nil
	}
	claimed, err := ParseSignature(prefix + digits)
	var grant protocol.Grant
	if err != nil || !k.signGrant(body, work).Equal(claimed) || protocol.Unmarshal(body, &grant) != nil {
		return nil
	}
	return &grant
}

// signGrant covers all that a VERIFY is compared with, except the timeout, which may be shorter. No value has a
// newline or a tab in it.
func (k Key) signGrant(body []byte, work *protocol.Request) Signature {
	maxTokens := ""
	if work.MaxTokens != nil {
		maxTokens = strconv.FormatInt(*work.MaxTokens, 10)
	}
	return k.sign(body, "GRANT",
		string(work.DelegationID), work.AppID, work.Delegate, work.CapabilityID,
		joinSorted(work.ContextTypes), strings.ToLower(work.ContextSHA256), strings.ToLower(work.InputsSHA256),
		string(work.Facts), maxTokens, joinSorted(work.Models), strconv.Itoa(work.ConsentTier),
		string(work.Continues), string(work.ConversationID),
	)
}

func joinSorted(list []string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(list))), "\t")
}
