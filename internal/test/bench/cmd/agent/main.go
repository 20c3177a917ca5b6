// Agent is the agent behind imdp and DBOS alike: each path is one way of doing a task.
// Without -listen it echoes one task from standard input, as run.command wants.
package main

import (
	"flag"
	"fmt"
	"hash/crc32"
	"log"
	"net/http"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/test/bench/plain"
)

type task struct {
	Context jsontext.Value `json:"context"`
	Sidecar struct {
		URL   string `json:"url"`
		Token string `json:"token"`
	} `json:"sidecar"`
}

func (t *task) post(path string, body []byte) ([]byte, error) {
	return plain.Post(t.Sidecar.URL+path, body, "Authorization", "Bearer "+t.Sidecar.Token)
}

// finish ends a task that was taken with a 202.
func (t *task) finish() {
	if _, err := t.post("/v1/task/result", answer(t.Context)); err != nil {
		log.Print(err)
	}
}

func answer(data []byte) []byte {
	return slices.Concat([]byte(`{"data":`), data, []byte(`,"tokens":{"input_tokens":3,"output_tokens":4}}`))
}

func main() {
	flag.Parse()
	if plain.Address() == "" {
		var t task
		if err := json.UnmarshalRead(os.Stdin, &t); err != nil {
			log.Fatal(err)
		}
		_, _ = os.Stdout.Write(answer(t.Context))
		return
	}
	handle("/echo", func(t *task) ([]byte, error) { return answer(t.Context), nil })
	handle("/slow", func(t *task) ([]byte, error) {
		time.Sleep(50 * time.Millisecond)
		return answer(t.Context), nil
	})
	handle("/progress", func(t *task) ([]byte, error) {
		_, err := t.post("/v1/task/progress", []byte(`{"message":"half way","fraction":0.5}`))
		return answer(t.Context), err
	})
	handle("/detach", func(t *task) ([]byte, error) {
		go t.finish()
		return nil, nil
	})
	handle("/forward", forward)
	handle("/digest", digest)
	holdUntilReleased()
	blockUntilAborted()
	handleOversized()
	plain.Serve()
}

// handle decodes a task into whichever of its parts work needs.
func handle[T any](path string, work func(*T) ([]byte, error)) {
	plain.Handle(path, func(_ *http.Request, body []byte) ([]byte, error) {
		var t T
		if err := json.Unmarshal(body, &t); err != nil {
			return nil, err
		}
		return work(&t)
	})
}

// forward answers with the result of a sub-delegation.
func forward(t *task) ([]byte, error) {
	request := slices.Concat([]byte(`{"capability_id":"last_hop","context":`), []byte(t.Context), []byte(`}`))
	body, err := t.post("/v1/delegations?wait=60", request)
	if err != nil {
		return nil, err
	}
	var child struct {
		Result struct {
			Data jsontext.Value `json:"data"`
		} `json:"result"`
	}
	err = json.Unmarshal(body, &child)
	return answer(child.Result.Data), err
}

type recordsTask struct {
	Context struct {
		Input struct {
			Job     jsontext.Value `json:"job"`
			Records jsontext.Value `json:"records"`
		} `json:"input"`
	} `json:"context"`
}

// digest answers with a checksum, which shows that the records arrived pruned and otherwise whole.
func digest(t *recordsTask) ([]byte, error) {
	input := t.Context.Input
	return answer(fmt.Appendf(nil, `{"job":%s,"crc":%d}`, input.Job, crc32.ChecksumIEEE(input.Records))), nil
}

// holdUntilReleased has /hold take tasks with a 202, and finish none before /release is called.
func holdUntilReleased() {
	held := make(chan *task, 100_000)
	handle("/hold", func(t *task) ([]byte, error) {
		calls.Add(1)
		held <- t
		return nil, nil
	})
	plain.Handle("/release", func(_ *http.Request, body []byte) ([]byte, error) {
		for range 64 {
			go func() {
				for t := range held {
					t.finish()
				}
			}()
		}
		return body, nil
	})
}

// calls counts the tasks that /hold and /block have been given. /calls answers with it.
var calls atomic.Int64

// blockUntilAborted has /block keep each call open until the sidecar gives it up.
func blockUntilAborted() {
	plain.Handle("/block", func(r *http.Request, _ []byte) ([]byte, error) {
		calls.Add(1)
		<-r.Context().Done()
		return nil, nil
	})
	plain.Handle("/calls", func(*http.Request, []byte) ([]byte, error) { return fmt.Append(nil, calls.Load()), nil })
}
