package api

import (
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/protocol"
)

// items is a list whose members are decoded one by one, so that a bad one does not affect the others.
type items = protocol.List[protocol.Raw]

// unmarshalAroundItems decodes a message that has items. It tolerates duplicate keys and invalid UTF-8, so that
// those faults are found when the one item that has them is decoded.
func unmarshalAroundItems(data []byte, message any) *protocol.Error {
	fault := protocol.Unmarshal(data, message)
	if fault != nil && json.Unmarshal(data, message, protocol.JSONOptions, jsontext.AllowDuplicateNames(true)) == nil {
		return nil
	}
	return fault
}

func checkItems(list items, field string) *protocol.Error {
	if len(list) > protocol.MaxBatch {
		return protocol.Errorf(protocol.CodeLimitExceeded, "%s may list at most %d entries", field, protocol.MaxBatch)
	}
	return protocol.Require(list != nil, "/"+field, "must be an array")
}

// decodeEach returns the valid members in order, and for every member its fault or nil.
func decodeEach[T any](list items, validate func(*T) *protocol.Error) (valid []*T, faults []*protocol.Error) {
	decoded := make([]T, len(list))
	faults = make([]*protocol.Error, len(list))
	for i, item := range list {
		faults[i] = protocol.Unmarshal(item, &decoded[i])
		if faults[i] == nil {
			faults[i] = validate(&decoded[i])
		}
		if faults[i] == nil {
			valid = append(valid, &decoded[i])
		}
	}
	return valid, faults
}
