//go:build interop

package interop

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
	"github.com/meshd/meshd/internal/lab/serverlab"
)

const (
	plainURL  = "http://10.0.0.2:8080"
	secureURL = "https://10.0.0.2:8443"
)

// nginx is a running server with the config in testdata.
type nginx struct {
	*lab.Pair
	process *os.Process
	dir     string
	large   string // the body of /large
}

func startNginx(t *testing.T) nginx {
	t.Helper()
	s := nginx{Pair: labtest.Pair(t, lab.Veth), dir: scratchDir(t), large: strings.Repeat(rand.Text(), 80_000)}
	config, err := os.ReadFile("testdata/nginx.conf")
	labtest.Check(t, err)
	for name, data := range map[string][]byte{"tls.pem": selfSigned(t), "large": []byte(s.large)} {
		labtest.Check(t, os.WriteFile(filepath.Join(s.dir, name), data, 0o600))
	}
	args, err := serverlab.NginxArgs(s.dir, string(config))
	labtest.Check(t, err)
	s.process = serve(t, s.Pair, "8080", command(t, "nginx", args...))
	return s
}

// awaitRequests waits until nginx has logged want requests for a path, and fails if it logs more.
func (s nginx) awaitRequests(t *testing.T, path string, want int) {
	t.Helper()
	var got int
	labtest.Eventually(t, "nginx to log "+path, func() bool {
		log, err := os.ReadFile(filepath.Join(s.dir, "access.log"))
		labtest.Check(t, err)
		got = strings.Count(string(log), " "+path+" ")
		return got >= want
	})
	if got != want {
		t.Errorf("nginx saw %d requests for %s, want %d", got, path, want)
	}
}

// selfSigned returns a certificate for the server's address, followed by its key.
func selfSigned(t *testing.T) []byte {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	labtest.Check(t, err)
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: lab.ServerIPv4},
		IPAddresses: []net.IP{net.ParseIP(lab.ServerIPv4)},
		NotAfter:    time.Now().Add(time.Hour),
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	labtest.Check(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	labtest.Check(t, err)
	return append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
}
