package faultproxy

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

// Kind is what happens to one exchange.
type Kind string

// The kinds of fault. The zero value passes the exchange on.
const (
	Pass Kind = ""
	// DropRequest closes the connection, and the target hears nothing.
	DropRequest Kind = "dropped request"
	// DropAnswer lets the target act, and closes the connection in place of its answer.
	DropAnswer Kind = "dropped answer"
	// CutRequest and CutAnswer close the connection halfway through a body.
	CutRequest Kind = "cut request"
	CutAnswer  Kind = "cut answer"
	// DelayRequest and DelayAnswer hold one direction for Fault.Delay.
	DelayRequest Kind = "delayed request"
	DelayAnswer  Kind = "delayed answer"
	// Duplicate passes the exchange on, and sends the request again, to the next replica, after Fault.Delay.
	Duplicate Kind = "duplicate"
	// Refuse answers Fault.Status, unsigned, as a gateway would.
	Refuse Kind = "refusal"
	// ReplaceAnswer lets the target act, and then answers Fault.Status, as a gateway does that has stopped waiting.
	ReplaceAnswer Kind = "replaced answer"
	// Hang holds the request until its sender gives up.
	Hang Kind = "hang"
)

// Fault is one decision of a Plan.
type Fault struct {
	Kind   Kind
	Delay  time.Duration
	Status int
}

// Plan decides what happens to each request, given its path as the target sees it. It is called concurrently.
type Plan func(path string) Fault

// Always applies the fault to every request for the path. An empty path matches all requests.
func Always(path string, fault Fault) Plan {
	return func(asked string) Fault {
		if path == "" || path == asked {
			return fault
		}
		return Fault{}
	}
}

// Script applies the faults in turn to the requests for the path. Later requests pass unchanged.
func Script(path string, faults ...Fault) Plan {
	var seen atomic.Int64
	return func(asked string) Fault {
		if asked == path {
			if n := int(seen.Add(1)); n <= len(faults) {
				return faults[n-1]
			}
		}
		return Fault{}
	}
}

// Mixed lists every kind of fault that ends by itself.
var Mixed = []Kind{
	DropRequest, DropAnswer, CutRequest, CutAnswer, DelayRequest, DelayAnswer, Duplicate, Refuse, ReplaceAnswer,
}

// Seeded applies one of the kinds to the given share of requests, with a delay of up to maxDelay and a status of 502,
// 503 or 504. The same seed gives the same sequence of faults.
func Seeded(seed uint64, share float64, maxDelay time.Duration, kinds ...Kind) Plan {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 0))
	return func(string) Fault {
		mu.Lock()
		defer mu.Unlock()
		if random.Float64() >= share {
			return Fault{}
		}
		// Cubing makes short delays, which race with the original, as common as long ones.
		f := random.Float64()
		return Fault{
			Kind:   kinds[random.IntN(len(kinds))],
			Delay:  time.Duration(f * f * f * float64(maxDelay)),
			Status: 502 + random.IntN(3),
		}
	}
}
