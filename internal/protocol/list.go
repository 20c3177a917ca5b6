package protocol

import (
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// maxDecoded is one more than any list may hold, which is enough to show that it is too long.
const maxDecoded = MaxChildren + 1

// List is an array that another party wrote. Members beyond the longest valid length are skipped. Otherwise a few
// megabytes of "{}," would decode to gigabytes before they could be counted.
type List[T any] []T

// UnmarshalJSONFrom decodes the first members and skips the rest.
func (l *List[T]) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if dec.PeekKind() != '[' {
		return json.UnmarshalDecode(dec, (*[]T)(l))
	}
	*l = List[T]{}
	_, err := dec.ReadToken()
	for err == nil && dec.PeekKind() != ']' {
		if len(*l) == maxDecoded {
			err = dec.SkipValue()
			continue
		}
		*l = append(*l, *new(T))
		err = json.UnmarshalDecode(dec, &(*l)[len(*l)-1])
	}
	if err == nil {
		_, err = dec.ReadToken()
	}
	return err
}
