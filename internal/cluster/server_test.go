//go:build interop

package cluster

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/lab/labtest"
)

// reach runs rounds until the subject is in the state.
func (s *subject) reach(t *testing.T, state State) {
	t.Helper()
	labtest.Eventually(t, "the state is "+string(state), func() bool {
		s.exchange(t.Context(), time.Now())
		return s.Status().State == state
	})
}

// writeCertificate saves the standard library's test certificate, which is valid for 127.0.0.1.
func writeCertificate(t *testing.T) (certFile, keyFile string) {
	source := httptest.NewTLSServer(nil)
	defer source.Close()
	key, err := x509.MarshalPKCS8PrivateKey(source.TLS.Certificates[0].PrivateKey)
	labtest.Check(t, err)
	write := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "pem")
		labtest.Check(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	return write("CERTIFICATE", source.Certificate().Raw), write("PRIVATE KEY", key)
}

func TestTLSAndPasswordsAreCheckedAndNeverShown(t *testing.T) {
	const password = secret + "/@#"
	cert, key := writeCertificate(t)
	t.Setenv("SSL_CERT_FILE", cert)
	server := startServer(t, password,
		"--port", "0", "--tls-port", "6380", "--tls-cert-file", cert, "--tls-key-file", key, "--tls-auth-clients", "no")
	// This is the user that docs/fleet.md gives.
	labtest.Check(t, server.Admin.ACLSetUser(t.Context(), "meshd", "on", ">"+secret, "~meshd:*",
		"+@read", "+@write", "+@scripting", "+@connection", "+time", "-@dangerous").Err())

	for address, problem := range map[string]string{
		"rediss://:" + url.QueryEscape(password) + "@127.0.0.1:6380/3": "",
		"rediss://meshd:" + secret + "@127.0.0.1:6380/1":               "",
		"rediss://:" + secret + "@127.0.0.1:6380":                      "WRONGPASS",
		"rediss://127.0.0.1:6380":                                      "NOAUTH",
		"rediss://meshd:" + secret + "@127.0.0.2:6380":                 "certificate",
	} {
		s := newSubject(t, Options{URL: address, Host: "a"}, quota)
		labtest.Eventually(t, address+" gives its result", func() bool {
			s.exchange(t.Context(), time.Now())
			got := s.Status().Error
			return (got == "") == (problem == "") && strings.Contains(got, problem)
		})
		_, err := s.Fleet(t.Context())
		if (err == nil) != (problem == "") {
			t.Errorf("%s: the query gave %v", address, err)
		}
		if shown := fmt.Sprint(s.Status(), &s.output, err, s.Leave(t.Context())); strings.Contains(shown, secret) {
			t.Errorf("%s: the password is in %s", address, shown)
		}
	}
}

func TestFrozenOrRestartedServerMeansAnEvenShareUntilItIsBack(t *testing.T) {
	server := startServer(t, "")
	a := newSubject(t, Options{URL: serverURL, Host: "a"}, quota)
	b := newSubject(t, Options{URL: serverURL, Host: "b"}, quota)
	aIsBusy := func() bool {
		a.plane.offered[quota.ID] += 1e6
		b.plane.offered[quota.ID] = 0
		b.exchange(t.Context(), time.Now())
		a.exchange(t.Context(), time.Now())
		return a.share() > .9 && a.Status().Hosts == 2
	}
	fallsBack := func() {
		t.Helper()
		a.reach(t, StateAway)
		if a.share() != .5 {
			t.Errorf("the share is %v while the server is away", a.share())
		}
	}
	labtest.Eventually(t, "the busy host has the limit", aIsBusy)

	labtest.Check(t, server.Signal(syscall.SIGSTOP))
	fallsBack()
	labtest.Check(t, server.Signal(syscall.SIGCONT))
	labtest.Eventually(t, "the thawed server shares again", aIsBusy)

	server.Kill()
	fallsBack()
	labtest.Check(t, server.Restart(t.Context()))
	a.reach(t, StateRelearning)
	labtest.Eventually(t, "the new server shares again", aIsBusy)
}

func TestExchangeIsOneCommandHoweverManyLimits(t *testing.T) {
	server := startServer(t, "")
	limits := make([]Limit, 4096)
	for i := range limits {
		limits[i] = Limit{ID: LimitID{Rule: fmt.Sprint("rule ", i)}, Unit: "requests", Rate: 10}
	}
	s := newSubject(t, Options{URL: serverURL, Host: "a"}, limits...)
	s.reach(t, StateSharing)

	labtest.Check(t, server.Admin.ConfigResetStat(t.Context()).Err())
	s.exchange(t.Context(), time.Now())
	stats := server.Admin.Info(t.Context(), "commandstats").Val()
	if !strings.Contains(stats, "cmdstat_evalsha:calls=1,") || len(s.plane.shares) != len(limits) {
		t.Errorf("%d shares were set, by:\n%s", len(s.plane.shares), stats)
	}
}
