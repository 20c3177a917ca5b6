package store

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNoStoredTaskIsTakenForANewcomer(t *testing.T) {
	n, random := &newcomers{seen: map[TaskRef]struct{}{}}, rand.New(rand.NewPCG(1, 3))
	var stored []TaskRef
	for i := range 3 * maxNewcomers {
		// Ids arrive a little out of order.
		ref := TaskRef(fmt.Sprintf("del-%09d-%d a", i+random.IntN(100), i))
		require.True(t, n.neverStored(ref))
		n.add(ref)
		stored = append(stored, ref)
	}
	for _, ref := range stored {
		require.False(t, n.neverStored(ref))
	}
	require.LessOrEqual(t, len(n.seen), maxNewcomers)
}
