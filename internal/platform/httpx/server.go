package httpx

import (
	"context"
	"crypto/tls"
	"errors"
	stdlog "log"
	"math"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"
)

const (
	maxHeaderBytes = 32 << 10
	// idleTimeout is longer than this program's clients keep an unused connection. The client therefore closes
	// it first, and never sends a request on a connection that the server is closing.
	idleTimeout = 2 * time.Minute
	// limitConnections is the name of the limit on a listener's connections.
	limitConnections = "limits.max_connections"
)

// ServerOptions are the settings of one listener.
type ServerOptions struct {
	// TLS is nil for plain HTTP.
	TLS         *tls.Config
	ReadTimeout time.Duration
	// MaxConnections bounds this listener, and Descriptors bounds it together with others.
	// If Descriptors is nil, only the connections that are not yet authenticated are bounded.
	MaxConnections int
	Descriptors    *Descriptors
	// Shed is called with the name of the limit for each connection that is closed to make room.
	Shed     func(limit string)
	Log      zerolog.Logger
	Warnings *Warnings
}

// Server serves one listener.
type Server struct {
	server  *http.Server
	running sync.WaitGroup
}

// StartServer starts serving. There is no overall write timeout, because long polls and event streams last as
// long as the work does.
func StartServer(listener net.Listener, handler http.Handler, opts ServerOptions) *Server {
	if opts.Descriptors == nil {
		opts.Descriptors = NewDescriptors(math.MaxInt)
		opts.MaxConnections = math.MaxInt
		opts.Shed = func(string) {}
	}
	conns := opts.Descriptors.newSet(listener, opts.MaxConnections, func(remote net.Addr) {
		opts.Shed(limitConnections)
		opts.Warnings.Warn("too_many_connections").
			Stringer("listener", listener.Addr()).
			Stringer("remote", remote).
			Msg("closed a connection to stay within " + limitConnections + ", the limit on open files " +
				"and the memory for callers without a key")
	})
	s := &Server{server: &http.Server{
		Handler:        handler,
		ReadTimeout:    opts.ReadTimeout,
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: maxHeaderBytes,
		ErrorLog:       stdlog.New(serverLog{opts.Warnings}, "", 0),
		ConnContext:    withConn,
		ConnState:      trackState,
	}}
	s.server.RegisterOnShutdown(conns.closeUnused)
	listener = conns
	if opts.TLS != nil {
		listener = tls.NewListener(listener, opts.TLS)
	}
	s.running.Go(func() {
		if err := s.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			opts.Log.Error().Err(err).Msg("a listener stopped")
		}
	})
	return s
}

// Close lets the requests in progress finish until ctx ends, and then closes their connections.
func (s *Server) Close(ctx context.Context) {
	if s.server.Shutdown(ctx) != nil {
		s.server.Close()
	}
	s.running.Wait()
}

// serverLog turns the lines that net/http logs into warnings.
type serverLog struct{ warnings *Warnings }

func (l serverLog) Write(line []byte) (int, error) {
	message := strings.TrimSpace(string(line))
	// Anyone can fail a handshake, so those have a rate of their own and cannot hide other errors.
	cause := "http_server"
	if strings.HasPrefix(message, "http: TLS handshake error") {
		cause = "tls_handshake"
	}
	l.warnings.Warn(cause).Msg(message)
	return len(line), nil
}
