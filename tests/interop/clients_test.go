//go:build interop

package interop

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

// answer is what a client made of a response.
type answer struct {
	Status     int    `json:"status"`
	RetryAfter string `json:"retry_after"`
	Refused    string `json:"refused"`
	Body       string `json:"body"`
}

// client makes a GET request, or a POST of upload bytes. It ends the test if it gets no response.
type client func(url string, upload int) answer

var clients = map[string]func(*testing.T, *lab.Namespace) client{
	"curl":   curlClient,
	"go":     goClient,
	"java":   scriptClient("java", "testdata/Client.java"),
	"node":   scriptClient("node", "testdata/client.mjs"),
	"python": scriptClient("python3", "testdata/client.py"),
}

func goClient(t *testing.T, n *lab.Namespace) client {
	pool := &http.Client{Transport: &http.Transport{DialContext: n.Dial}, Timeout: labtest.Patience}
	t.Cleanup(pool.CloseIdleConnections)
	return func(url string, upload int) answer {
		t.Helper()
		method := http.MethodGet
		if upload > 0 {
			method = http.MethodPost
		}
		request, err := http.NewRequestWithContext(t.Context(), method, url, bytes.NewReader(make([]byte, upload)))
		labtest.Check(t, err)
		response, err := pool.Do(request)
		labtest.Check(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		labtest.Check(t, err)
		header := response.Header
		return answer{response.StatusCode, header.Get("Retry-After"), header.Get("Meshd-Refused"), string(body)}
	}
}

func curlClient(t *testing.T, n *lab.Namespace) client {
	const trailer = "\x1f%{response_code}\x1f%header{retry-after}\x1f%header{meshd-refused}"
	return func(url string, upload int) answer {
		t.Helper()
		cmd := command(t, "curl", "--disable", "--silent", "--show-error", "--max-time", "20", "--write-out", trailer, url)
		if upload > 0 {
			cmd.Args = append(cmd.Args, "--data-binary", "@-")
			cmd.Stdin = bytes.NewReader(make([]byte, upload))
		}
		fields := strings.Split(mustRun(t, n, cmd), "\x1f")
		status, err := strconv.Atoi(fields[1])
		labtest.Check(t, err)
		return answer{status, fields[2], fields[3], fields[0]}
	}
}

// scriptClient drives a program that reads lines of "URL UPLOAD" and prints each answer as JSON. It
// lasts the whole test, and so does its connection pool.
func scriptClient(interpreter, script string) func(*testing.T, *lab.Namespace) client {
	return func(t *testing.T, n *lab.Namespace) client {
		cmd := command(t, interpreter, script)
		var complaints lab.Buffer
		cmd.Stderr = &complaints
		requests, err := cmd.StdinPipe()
		labtest.Check(t, err)
		output, err := cmd.StdoutPipe()
		labtest.Check(t, err)
		labtest.Check(t, n.Start(cmd))
		t.Cleanup(func() {
			if err := cmd.Wait(); t.Failed() {
				t.Logf("%s: %v\n%s", cmd, err, complaints.String())
			}
		})
		answers := json.NewDecoder(output)
		return func(url string, upload int) (a answer) {
			t.Helper()
			_, err := fmt.Fprintln(requests, url, upload)
			labtest.Check(t, err)
			labtest.Check(t, answers.Decode(&a))
			return a
		}
	}
}
