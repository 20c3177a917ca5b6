package delegate

import (
	"imdp/internal/capability/scope"
	"imdp/internal/protocol"
)

// arrivedContext is the context of a DELEGATE, with what several checks need to know of it.
type arrivedContext struct {
	payload protocol.Raw
	sha256  string
	// members is empty if the payload is not an object, and malformed then says so.
	members   scope.Context
	malformed *protocol.Error
}

func readContext(payload protocol.Raw) *arrivedContext {
	members, malformed := scope.Split(payload)
	return &arrivedContext{payload: payload, sha256: payload.SHA256(), members: members, malformed: malformed}
}
