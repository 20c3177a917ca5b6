package scope

// Schemas come from peers, and a few lines of allOf can ask for 2^n checks of one value. Pruning and validation
// therefore count their work, and refuse the value when the count passes a limit. One unit of work is roughly one
// nanosecond of CPU time. Work is counted and not timed, so that both sidecars reach the same verdict. The one
// exception is a pattern that needs backtracking; see pattern.backtrack.
const (
	// The limit for a value is baseWork, plus workPerByte for each of its bytes.
	baseWork    = 1 << 26
	workPerByte = 110

	// stepWork is the cost of one small step, such as applying one schema to one value.
	stepWork = 25
	// slowStepWork is the cost of a step that allocates and formats, such as reporting a fault.
	slowStepWork = 500

	// maxValueDepth bounds the stack. By default, messages are refused at a lesser depth.
	maxValueDepth = 256

	tooCostly = "takes too much work to check against its schema; simplify the schema or send less"
)

// budget counts the work that is done on one context or one result.
type budget struct {
	spent, limit int64
	// reason says why the work was stopped, if that was not for its cost.
	reason string
	// visited is scratch space for runCounted, which would otherwise allocate it for every string.
	visited []uint32
}

func budgetFor(data []byte) *budget {
	return &budget{limit: baseWork + workPerByte*int64(len(data))}
}

// spend adds to the count, and reports whether it is still within the limit.
func (b *budget) spend(work int) bool {
	b.spent += int64(work)
	return !b.exhausted()
}

func (b *budget) exhausted() bool { return b.spent > b.limit }

// exhaust uses up the budget, which stops all further work on the value.
func (b *budget) exhaust() { b.spent = b.limit + 1 }

// abort stops all further work on the value, and refuses it for the given reason.
func (b *budget) abort(reason string) {
	b.reason = reason
	b.exhaust()
}

const (
	// An answer is remembered if it took more than memoWork. At most maxMemo answers are held at a time.
	memoWork = 4096
	maxMemo  = 1 << 15
)

// memo remembers yes-or-no answers about a schema and a value. Without it, a recursive union would check a subtree
// once for each branch of each level above that subtree.
type memo map[memoKey]bool

// memoKey identifies a value by the address of its first byte.
type memoKey struct {
	node  *node
	value *byte
}

func (m *memo) remember(key memoKey, answer bool, work int64) {
	if work <= memoWork {
		return
	}
	if *m == nil || len(*m) >= maxMemo {
		*m = memo{}
	}
	(*m)[key] = answer
}
