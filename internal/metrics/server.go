// Package metrics serves /metrics, /healthz and /readyz.
package metrics

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"github.com/meshd/meshd/internal/report"
)

// Source is what a Server needs of the agent. Its methods are called concurrently.
type Source interface {
	// Snapshot reads the daemon's state.
	Snapshot() (report.Snapshot, error)
	// Ready reports whether every rule is in force.
	Ready() bool
}

// Server answers on one TCP address.
type Server struct {
	listener net.Listener
}

// Listen claims the address. Nothing is answered before Serve.
func Listen(address string) (*Server, error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot serve metrics: %w; choose another metrics.listen", err)
	}
	return &Server{listener: listener}, nil
}

// Addr returns the address in use, which tells the port if Listen was given port 0.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Serve answers until ctx ends, and then closes the Server.
func (s *Server) Serve(ctx context.Context, source Source) error {
	server := &http.Server{
		Handler:           handler(source),
		ReadHeaderTimeout: 10 * time.Second,
		WriteTimeout:      time.Minute,
		IdleTimeout:       5 * time.Minute,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve metrics: %w", err)
	}
	return nil
}

// Close gives the address up. It may be called again, and after Serve.
func (s *Server) Close() error {
	if err := s.listener.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

func handler(source Source) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(gatherer(source), promhttp.HandlerOpts{MaxRequestsInFlight: 32}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !source.Ready() {
			http.Error(w, "not every rule is in force", http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ready")
	})
	return mux
}

// gatherer joins meshd's own series to those of the Go runtime and the process.
func gatherer(source Source) prometheus.GathererFunc {
	process := prometheus.NewRegistry()
	process.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	return func() ([]*dto.MetricFamily, error) {
		snapshot, err := source.Snapshot()
		if err != nil {
			return nil, err
		}
		s := newScrape()
		s.flag(ready, source.Ready())
		s.collect(&snapshot)
		families, err := process.Gather()
		return append(s.families, families...), err
	}
}
