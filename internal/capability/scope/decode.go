package scope

import stdjson "encoding/json"

// treeDecoder builds the library's form of a value, in which numbers keep their text. Unlike the library's decoder, it
// gives up on a value that has too many parts.
type treeDecoder struct {
	*scanner
	// valuesLeft is how many more values may be decoded. Once it is negative, the tree is incomplete.
	valuesLeft int
	// numberWork is the cost of reading each number once, and tooLong says that some number is too long to read.
	numberWork int
	tooLong    bool
}

func (t *treeDecoder) decode(raw []byte) any {
	t.valuesLeft--
	t.spend(6 * stepWork)
	switch kindOf(raw[0]) {
	case objectKind:
		object := map[string]any{}
		for member := t.open(raw); t.valuesLeft >= 0 && member.next(); {
			object[string(member.name)] = t.decode(member.value)
		}
		return object
	case arrayKind:
		array := []any{}
		for item := t.open(raw); t.valuesLeft >= 0 && item.next(); {
			array = append(array, t.decode(item.value))
		}
		return array
	case stringKind:
		return string(t.text(raw))
	case numberKind:
		size, ok := numberSize(raw)
		t.numberWork += numberWork(size)
		t.tooLong = t.tooLong || !ok
		return stdjson.Number(raw)
	case booleanKind:
		return raw[0] == 't'
	default:
		return nil
	}
}
