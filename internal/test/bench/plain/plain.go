// Package plain is the bare net/http that the benchmark's small servers share.
package plain

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"strconv"
)

var listen = flag.String("listen", "", "the loopback `address` to serve on")

// The default of two idle connections would have a busy server dial for nearly every call.
var transport = &http.Transport{MaxIdleConnsPerHost: 1024, DisableCompression: true}

// Address is the value of -listen.
func Address() string { return *listen }

// Serve serves http.DefaultServeMux until the process is killed.
func Serve() { log.Fatal(http.ListenAndServe(*listen, nil)) }

// Handle answers POSTs to path with what work makes of their bodies. A nil answer is a 202.
func Handle(path string, work func(r *http.Request, body []byte) ([]byte, error)) {
	http.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
		body, err := read(r.Body, r.ContentLength)
		if err == nil {
			body, err = work(r, body)
		}
		switch {
		case err != nil:
			log.Print(err)
			http.Error(w, err.Error(), http.StatusInternalServerError)
		case body == nil:
			w.WriteHeader(http.StatusAccepted)
		default:
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Content-Length", strconv.Itoa(len(body)))
			_, _ = w.Write(body)
		}
	})
}

// Post returns the body of a 200. The header is names and values in turn.
func Post(url string, body []byte, header ...string) ([]byte, error) {
	request, err := http.NewRequest(http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if body, err = read(response.Body, response.ContentLength); err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s answered %d: %.300s", url, response.StatusCode, body)
	}
	return body, err
}

func read(r io.Reader, length int64) ([]byte, error) {
	body := bytes.NewBuffer(make([]byte, 0, max(length, 0)+bytes.MinRead))
	_, err := body.ReadFrom(r)
	return body.Bytes(), err
}
