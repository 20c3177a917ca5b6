package scope

// valueKind is one of JSON's six types.
type valueKind uint8

const (
	objectKind valueKind = iota
	arrayKind
	stringKind
	numberKind
	booleanKind
	nullKind
	kindCount
)

var kindNames = [kindCount]string{"object", "array", "string", "number", "boolean", "null"}

// kindOf returns the kind of the value that begins with the given byte.
func kindOf(first byte) valueKind {
	switch first {
	case '{':
		return objectKind
	case '[':
		return arrayKind
	case '"':
		return stringKind
	case 't', 'f':
		return booleanKind
	case 'n':
		return nullKind
	default:
		return numberKind
	}
}

func (k valueKind) isContainer() bool { return k <= arrayKind }

// kindSet is a set of kinds, with one bit for each.
type kindSet uint8

const allKinds kindSet = 1<<kindCount - 1

func (s kindSet) has(k valueKind) bool { return s&(1<<k) != 0 }
