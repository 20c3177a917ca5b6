package httpx

import (
	"context"
	"crypto/tls"
	"errors"
	stdlog "log"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/rs/zerolog"

	"imdp/internal/protocol"
)

const (
	maxHeaderBytes = 32 << 10
	// idleTimeout is longer than any of this program's clients keeps a connection,
	// so that the server is never the one to close it under a request.
	idleTimeout = 2 * time.Minute
)

// NewRouter makes a listener's router, with the two probes on it.
func NewRouter(ready func() bool) *chi.Mux {
	router := chi.NewRouter()
	router.Get("/healthz", probe(func() bool { return true }))
	router.Get("/readyz", probe(ready))
	router.NotFound(func(w http.ResponseWriter, r *http.Request) {
		Refuse(w, r, protocol.Errorf(protocol.CodeNotFound, "this listener has no such route"))
	})
	router.MethodNotAllowed(func(w http.ResponseWriter, r *http.Request) {
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			if router.Match(chi.NewRouteContext(), method, r.URL.Path) {
				w.Header().Add("Allow", method)
			}
		}
		failure(
			http.StatusMethodNotAllowed,
			protocol.Errorf(protocol.CodeInvalidMessage, "this route does not take that method"),
		).Send(w)
	})
	return router
}

func probe(ok func() bool) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		status := http.StatusOK
		if !ok() {
			status = http.StatusServiceUnavailable
		}
		Answer{Status: status, Type: "text/plain; charset=utf-8", Body: []byte(http.StatusText(status) + "\n")}.Send(w)
	}
}

// Server serves one listener.
type Server struct {
	server  *http.Server
	running sync.WaitGroup
	// unused holds the connections that have yet to send a byte, which net/http's Shutdown would wait on.
	unused sync.Map
}

// Serve starts serving, with TLS unless tlsConfig is nil. There is no write timeout,
// because waits and event streams last as long as the work does.
func Serve(
	listener net.Listener,
	handler http.Handler,
	tlsConfig *tls.Config,
	readTimeout time.Duration,
	log zerolog.Logger,
) *Server {
	s := &Server{}
	s.server = &http.Server{
		Handler: handler, ReadTimeout: readTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: stdlog.New(warnings{log}, "", 0), ConnState: s.track,
	}
	if tlsConfig != nil {
		listener = tls.NewListener(listener, tlsConfig)
	}
	s.running.Go(func() {
		if err := s.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error().Err(err).Msg("a listener stopped")
		}
	})
	return s
}

func (s *Server) track(conn net.Conn, state http.ConnState) {
	if state == http.StateNew {
		s.unused.Store(conn, nil)
	} else if state != http.StateIdle {
		s.unused.Delete(conn)
	}
}

// Close lets the calls under way finish until ctx ends, then cuts them off.
func (s *Server) Close(ctx context.Context) {
	s.server.RegisterOnShutdown(func() {
		for conn := range s.unused.Range {
			conn.(net.Conn).Close()
		}
	})
	if s.server.Shutdown(ctx) != nil {
		s.server.Close()
	}
	s.running.Wait()
}

type warnings struct{ log zerolog.Logger }

func (w warnings) Write(line []byte) (int, error) {
	w.log.Warn().Msg(strings.TrimSpace(string(line)))
	return len(line), nil
}
