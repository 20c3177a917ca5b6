package main

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// handleOversized adds the paths whose answers are as large as they may be, or larger.
func handleOversized() {
	text := fmt.Appendf(nil, `"%s end"`, bytes.Repeat([]byte("x"), 15<<20))
	handleLargeMCP(text)
	handleLargeA2A(text)
	large := answer(text)
	handle("/large", func(*task) ([]byte, error) { return large, nil })

	http.HandleFunc("POST /endless", func(w http.ResponseWriter, _ *http.Request) {
		_, err := w.Write(large[:1<<10])
		for err == nil {
			_, err = w.Write(large[1<<10 : 65<<10])
		}
	})

	// This is the largest error that a sidecar keeps whole.
	detail := fmt.Sprintf(`{"path":"/%s","message":"%[1]s"}`, strings.Repeat("x", 1023))
	failure := fmt.Appendf(nil, `{"status":"FAILED","error":{"code":"WORDY","message":"%s","details":[%s]}}`,
		strings.Repeat("x", 8192), strings.Repeat(detail+",", 99)+detail)
	handle("/wordy", func(*task) ([]byte, error) { return failure, nil })
}

// rpcRequest is what the two servers below need of a JSON-RPC request. They are not built on the SDKs, which would
// take far more time and memory for such answers than the sidecars do.
type rpcRequest struct {
	ID     jsontext.Value `json:"id"`
	Method string         `json:"method"`
}

func handleLargeMCP(text []byte) {
	handle("/large/mcp", func(r *rpcRequest) ([]byte, error) {
		start := fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,`, r.ID)
		switch {
		case r.ID == nil:
			return nil, nil
		case r.Method == "initialize":
			return append(start, `"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}}}}`...), nil
		case r.Method == "tools/call":
			return fmt.Appendf(start, `"result":{"content":[{"type":"text","text":%s}]}}`, text), nil
		}
		return append(start, `"error":{"code":-32601,"message":"no such method"}}`...), nil
	})
}

func handleLargeA2A(text []byte) {
	http.HandleFunc("GET /large/.well-known/agent-card.json", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, `{"name":"large","capabilities":{"streaming":true},"supportedInterfaces":[`+
			`{"url":"http://%s/large/a2a","protocolBinding":"JSONRPC","protocolVersion":"1.0"}]}`, r.Host)
	})
	http.HandleFunc("POST /large/a2a", func(w http.ResponseWriter, r *http.Request) {
		var request rpcRequest
		if err := json.UnmarshalRead(r.Body, &request); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		const event = `data: {"jsonrpc":"2.0","id":%s,"result":{"task":{"id":"t","contextId":"c",` +
			`"status":{"state":"TASK_STATE_COMPLETED"},"artifacts":[{"artifactId":"a","parts":[{"text":%s}]}]}}}`
		_, _ = fmt.Fprintf(w, event+"\n\n", request.ID, text)
	})
}
