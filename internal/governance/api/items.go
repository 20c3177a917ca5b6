package api

import (
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/protocol"
)

// items is a list whose members are decoded one by one, so that a bad one does not affect the others.
type items = protocol.List[protocol.Raw]

// recordItems are items that may contain duplicate keys. Such a fault is found when that one item is decoded.
type recordItems struct{ list items }

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (r *recordItems) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	return json.UnmarshalDecode(dec, &r.list, jsontext.AllowDuplicateNames(true))
}

// decodeRecords splits a RECORD into its records. A fault inside one record is left for decodeEach to find.
func decodeRecords(data []byte) (list items, canWait bool, _ *protocol.Error) {
	var body struct {
		protocol.Envelope
		Records recordItems `json:"records"`
		CanWait bool        `json:"can_wait"`
	}
	// The second attempt tolerates invalid UTF-8, which protocol.Unmarshal refuses wherever it is.
	fault := protocol.Unmarshal(data, &body)
	if fault != nil && json.Unmarshal(data, &body, protocol.JSONOptions) != nil {
		return nil, false, fault
	}
	list = body.Records.list
	return list, body.CanWait, protocol.First(body.Expect(protocol.TypeRecord), checkItems(list, "records"))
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
