package main

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
)

// handleOversized adds the paths whose answers are as large as they may be, or larger.
func handleOversized() {
	large := answer(fmt.Appendf(nil, `"%s end"`, bytes.Repeat([]byte("x"), 15<<20)))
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
