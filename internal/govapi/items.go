package govapi

import (
	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/protocol"
)

// items is a list whose members are decoded one by one, so that a bad one does not
// hold up the others. It is nil if the value was absent or not an array.
type items []protocol.Raw

// UnmarshalJSONFrom keeps one member more than the limit, and so bounds what a longer list can cost.
func (list *items) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if dec.PeekKind() != '[' {
		return dec.SkipValue()
	}
	*list = items{}
	_, err := dec.ReadToken()
	for err == nil && dec.PeekKind() != ']' {
		var item jsontext.Value
		if item, err = dec.ReadValue(); len(*list) <= protocol.MaxBatch {
			*list = append(*list, protocol.Raw(item))
		}
	}
	if err == nil {
		_, err = dec.ReadToken()
	}
	return err
}

func (list items) check(field string) *protocol.Error {
	if len(list) > protocol.MaxBatch {
		return protocol.Errorf(protocol.CodeLimitExceeded, "%s may list at most %d entries", field, protocol.MaxBatch)
	}
	return protocol.Require(list != nil, "/"+field, "must be an array")
}

// decodeEach returns the valid members in order, and for every member its fault or nil.
func decodeEach[T any](list items, validate func(*T) *protocol.Error) (valid []*T, faults []*protocol.Error) {
	decoded := make([]T, len(list))
	valid, faults = make([]*T, 0, len(list)), make([]*protocol.Error, len(list))
	for i, item := range list {
		if faults[i] = protocol.Unmarshal(item, &decoded[i]); faults[i] == nil {
			faults[i] = validate(&decoded[i])
		}
		if faults[i] == nil {
			valid = append(valid, &decoded[i])
		}
	}
	return valid, faults
}
