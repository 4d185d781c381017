package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/meshd/meshd/internal/cluster"
	"github.com/meshd/meshd/pkg/policy"
)

// Server answers commands on a unix socket.
type Server struct {
	socket *socket
}

// Listen makes the socket, and its directory if need be. It replaces a socket that a dead daemon
// left, and never a live one. Nothing is answered before Serve.
func Listen(path string) (*Server, error) {
	socket, err := listen(path)
	if err != nil {
		return nil, fmt.Errorf("cannot open the control socket %s: %w", path, err)
	}
	return &Server{socket: socket}, nil
}

// Serve answers until ctx ends, and then closes the Server.
func (s *Server) Serve(ctx context.Context, daemon Daemon, feed *Feed) error {
	h := handlers{daemon: daemon, feed: feed}
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+pathPing, answer(func(*http.Request) (struct{}, error) { return struct{}{}, nil }))
	mux.HandleFunc("GET "+pathStatus, answer(h.status))
	mux.HandleFunc("GET "+pathFleet, answer(h.fleet))
	mux.HandleFunc("GET "+pathEvents, h.events)
	mux.HandleFunc("POST "+pathReload, answer(h.reload))
	mux.HandleFunc("POST "+pathBreaker, answer(h.breaker))

	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(s.socket); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve the control socket: %w", err)
	}
	return nil
}

// Close removes the socket, and the directories that Listen made. It may be called again, and after Serve.
func (s *Server) Close() error { return s.socket.Close() }

// answer sends what do returns as JSON. A write fails only when the client has left.
func answer[T any](do func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		reply, err := do(r)
		if err == nil {
			_ = json.NewEncoder(w).Encode(reply)
			return
		}
		failure := &Error{Message: err.Error()}
		if _, ok := errors.AsType[policy.Errors](err); ok {
			failure.Invalid = true
		} else if known, ok := errors.AsType[*Error](err); ok {
			failure = known
		}
		if failure.Invalid {
			w.WriteHeader(http.StatusBadRequest)
		} else {
			w.WriteHeader(http.StatusInternalServerError)
		}
		_ = json.NewEncoder(w).Encode(failure)
	}
}

func invalid(format string, args ...any) error {
	return &Error{Message: fmt.Sprintf(format, args...), Invalid: true}
}

type handlers struct {
	daemon Daemon
	feed   *Feed
}

func (h handlers) status(*http.Request) (Status, error) {
	snapshot, err := h.daemon.Snapshot()
	if err != nil {
		return Status{}, err
	}
	now := time.Now()
	return NewStatus(now, &snapshot, h.feed.mostRefused(now)), nil
}

func (h handlers) fleet(r *http.Request) (cluster.Fleet, error) {
	snapshot, err := h.daemon.Snapshot()
	if err != nil {
		return cluster.Fleet{}, err
	}
	if snapshot.Cluster == nil {
		return cluster.Fleet{}, errors.New("this host is in no fleet; its config has no cluster section")
	}
	return h.daemon.Fleet(r.Context())
}

func (h handlers) reload(*http.Request) (reloadReply, error) {
	rules, err := h.daemon.Reload()
	return reloadReply{Rules: rules}, err
}

func (h handlers) breaker(r *http.Request) (struct{}, error) {
	var request breakerRequest
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		return struct{}{}, invalid("unreadable request: %v", err)
	}
	snapshot, err := h.daemon.Snapshot()
	if err != nil {
		return struct{}{}, err
	}
	if err := request.check(snapshot.Rules); err != nil {
		return struct{}{}, err
	}
	return struct{}{}, h.daemon.ForceBreaker(request.Rule, request.Endpoint, request.To)
}

func (b breakerRequest) check(rules []policy.Rule) error {
	i := slices.IndexFunc(rules, func(r policy.Rule) bool { return r.Name == b.Rule })
	switch {
	case b.To != ForceOpen && b.To != ForceClosed && b.To != ForceAuto:
		return invalid("%q is not open, close or auto", b.To)
	case i < 0:
		return invalid("no rule in force is named %q; meshd status lists them", b.Rule)
	case rules[i].Breaker == nil:
		return invalid("rule %q has no breaker; give it a breaker section and reload", b.Rule)
	case b.Endpoint.IsValid() && !mayCall(rules[i].Outbound, b.Endpoint):
		return invalid("rule %q does not cover %s; meshd status lists its endpoints", b.Rule, b.Endpoint)
	}
	return nil
}

// mayCall reports whether the endpoint could be one of the targets. A DNS name could be any address.
func mayCall(out *policy.Outbound, endpoint netip.AddrPort) bool {
	return slices.ContainsFunc(out.To, func(t policy.Target) bool {
		return t.Port == endpoint.Port() && (t.Host != "" || t.Prefix.Contains(endpoint.Addr()))
	})
}

func (h handlers) events(w http.ResponseWriter, r *http.Request) {
	events, stop := h.feed.listen()
	defer stop()
	beat := time.NewTicker(heartbeat)
	defer beat.Stop()

	w.Header().Set("Content-Type", "application/x-ndjson")
	stream, encoder := http.NewResponseController(w), json.NewEncoder(w)
	for err := error(nil); err == nil && stream.Flush() == nil; {
		select {
		case event := <-events:
			for _, e := range gather(event, events, time.After(gatherFor)) {
				err = errors.Join(err, encoder.Encode(e))
			}
		case <-beat.C:
			_, err = io.WriteString(w, "\n")
		case <-r.Context().Done():
			return
		}
	}
}
