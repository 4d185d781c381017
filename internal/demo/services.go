package demo

import (
	"errors"
	"io"
	"net/http"
	"sync"

	"github.com/meshd/meshd/internal/lab"
)

const (
	workers = 32

	addressA = "127.0.0.1:8080"
	addressB = "10.0.1.2:8080"
	addressC = "10.0.2.2:8080"

	homeBody        = "welcome"
	suggestionsBody = `["tea","cake"]`
	fallbackBody    = "[]"
)

// chain is three services on three hosts: A calls B calls C. None has any resilience code.
type chain struct {
	a, b, c *lab.Namespace
	hang    sync.RWMutex // C answers nothing while this is locked
}

func newChain(p *props) (*chain, error) {
	ch := &chain{}
	for _, host := range []**lab.Namespace{&ch.a, &ch.b, &ch.c} {
		n, err := lab.NewNamespace()
		if err != nil {
			return nil, err
		}
		p.keep(n)
		*host = n
	}
	end := func(n *lab.Namespace, name, address string) lab.End {
		return lab.End{Namespace: n, Name: name, Addresses: []string{address}}
	}
	a := http.NewServeMux()
	a.Handle("/home", say(homeBody))
	a.Handle("/suggestions", ask(ch.a, addressB))
	c := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ch.hang.RLock()
		defer ch.hang.RUnlock()
		say(suggestionsBody)(w, r)
	})
	return ch, errors.Join(
		lab.Veth(end(ch.a, "to-b", "10.0.1.1/24"), end(ch.b, "to-a", "10.0.1.2/24")),
		lab.Veth(end(ch.b, "to-c", "10.0.2.1/24"), end(ch.c, "to-b", "10.0.2.2/24")),
		serve(p, ch.a, addressA, a),
		serve(p, ch.b, addressB, ask(ch.b, addressC)),
		serve(p, ch.c, addressC, c),
	)
}

// serve runs a service that has a fixed pool of workers. A request waits for one to be free.
func serve(p *props, n *lab.Namespace, address string, handler http.Handler) error {
	listener, err := n.Listen("tcp", address)
	if err != nil {
		return err
	}
	pool := make(chan struct{}, workers)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case pool <- struct{}{}:
			defer func() { <-pool }()
			handler.ServeHTTP(w, r)
		case <-r.Context().Done():
		}
	})}
	p.keep(server)
	go func() { _ = server.Serve(listener) }()
	return nil
}

func say(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }
}

// ask passes on the answer of the next service, for which it waits as long as it takes.
func ask(from *lab.Namespace, address string) http.HandlerFunc {
	client := newClient(from)
	return func(w http.ResponseWriter, _ *http.Request) {
		response, err := client.Get("http://" + address)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer response.Body.Close()
		w.WriteHeader(response.StatusCode)
		_, _ = io.Copy(w, response.Body)
	}
}

// newClient returns a client with a keep-alive pool and no timeout.
func newClient(from *lab.Namespace) *http.Client {
	return &http.Client{Transport: &http.Transport{DialContext: from.Dial, MaxIdleConnsPerHost: workers}}
}
