package plain

import (
	"fmt"
	"strings"
)

// List joins at most the given number of names, and says how many more there are.
func List(names []string, most int) string {
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
