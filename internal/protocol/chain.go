package protocol

import (
	"crypto/rand"
	"strconv"
	"strings"
	"time"
)

const (
	idSeparator = "~"
	// maxChainInID leaves room for the id of a refused third hop.
	maxChainInID = MaxDepth + 1
	maxIDLength  = 2*maxRootIDLength + maxChainInID*(maxNameLength+1) + 1
)

// ID identifies a delegation among those of its originator. The id of a sub-delegation
// includes its chain (RFC 8.1): <root id>~<originator>~<sender>~<random>.
type ID string

// Chain lists the apps that have delegated so far, from the originator to the sender.
type Chain []string

// NewID makes the id of a root delegation.
func NewID(now time.Time) ID {
	return ID("del-" + strconv.FormatInt(now.UnixMilli(), 10) + "-" + randomWord())
}

// Child makes the id of a sub-delegation with the given chain, under the same root as id.
func (id ID) Child(chain Chain) ID {
	return ID(string(id.Root()) + idSeparator + strings.Join(chain, idSeparator) + idSeparator + randomWord())
}

func randomWord() string { return strings.ToLower(rand.Text()[:16]) }

// Root is the id of the delegation at the head of the chain; for a root, that is id itself.
func (id ID) Root() ID {
	root, _, _ := strings.Cut(string(id), idSeparator)
	return ID(root)
}

// Validate checks the form of id.
func (id ID) Validate() *Error {
	parts := strings.SplitN(string(id), idSeparator, maxChainInID+2)
	last := len(parts) - 1
	valid := last == 0 || last > 2
	for i, part := range parts {
		if i == 0 || i == last {
			valid = valid && isWord(part, maxRootIDLength)
		} else {
			valid = valid && ValidName(part)
		}
	}
	if !valid {
		return Invalid("/delegation_id",
			"must be 1 to 128 of the characters A-Z a-z 0-9 . _ -, or <root id>~<originator>~<sender>~<random>")
	}
	return nil
}

// Chain reads the chain from a valid id. A root id names no app, so the caller passes its originator.
func (id ID) Chain(originator string) Chain {
	if id.Root() == id {
		return Chain{originator}
	}
	parts := strings.Split(string(id), idSeparator)
	return parts[1 : len(parts)-1]
}

// Sender is the app that makes the chain's last hop.
func (c Chain) Sender() string { return c[len(c)-1] }

// Links reports whether the chain starts with originator and ends with sender.
func (c Chain) Links(originator, sender string) bool {
	return len(c) > 0 && c[0] == originator && c.Sender() == sender
}

func (c Chain) String() string { return strings.Join(c, " -> ") }
