package scope

// Schemas come from peers, and a few lines of allOf can ask for 2^n checks of
// one value. Pruning and validation therefore count their work, in units of
// about one byte scanned, and refuse the value when the count runs out.
// Counting rather than timing gives both sidecars the same verdict.
const (
	baseWork    = 1 << 25
	workPerByte = 1 << 10
	maxWork     = 1 << 32

	stepWork    = 32
	libraryWork = 256

	// maxValueDepth bounds the stack. Messages are refused at a lesser depth.
	maxValueDepth = 256

	tooCostly = "takes too much work to check against its schema; simplify the schema or send less"
)

// budget is the work that is left.
type budget int64

func budgetFor(data []byte) budget {
	return min(baseWork+workPerByte*budget(len(data)), maxWork)
}

// spend reports whether the budget covered the work.
func (b *budget) spend(work int) bool {
	*b -= budget(work)
	return *b >= 0
}
