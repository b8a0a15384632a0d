package mcp

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"qalsh/events"
)

type headers map[string]string

// post sends a message with the token, unless a header says otherwise. It returns the whole response.
func (e *endpoint) post(ctx context.Context, body string, with headers) (status int, header http.Header, text string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url, strings.NewReader(body))
	if err != nil {
		return 0, nil, "", err
	}
	request.Header.Set("Authorization", "Bearer "+e.token)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json, text/event-stream")
	for name, value := range with {
		request.Header.Set(name, value)
	}
	request.Host = cmp.Or(with["Host"], request.Host)
	response, err := e.transport.RoundTrip(request)
	if err != nil {
		return 0, nil, "", err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return response.StatusCode, response.Header, string(data), err
}

func (e *endpoint) wantStatus(want int, body string, with headers) http.Header {
	e.Helper()
	status, header, text, err := e.post(e.Context(), body, with)
	if status != want {
		e.Fatalf("with %v the status is %d (%v: %.200s), want %d", with, status, err, text, want)
	}
	return header
}

func TestHTTPAdmitsOnlyItsTokenHostAndOrigin(t *testing.T) {
	e := newWorld(t, anything).http("")
	if info, err := os.Stat(e.tokenPath()); err != nil || info.Mode().Perm() != 0o600 || !strings.HasPrefix(e.url, "http://127.0.0.1:") {
		t.Fatalf("it serves %s, and its token's file is %v (%v)", e.url, info, err)
	}
	session := e.wantStatus(http.StatusOK, initialize, nil).Get("Mcp-Session-Id")
	run := toolCall(1, "ssh_run_command", args{"command": "echo x >> ran", "shell_id": "new"})
	for _, c := range []struct {
		name, value string
		want        int
	}{
		{"Authorization", "", http.StatusUnauthorized},
		{"Authorization", "Bearer ", http.StatusUnauthorized},
		{"Authorization", "Bearer " + e.token[1:], http.StatusUnauthorized},
		{"Authorization", "Basic " + e.token, http.StatusUnauthorized},
		{"Origin", "http://page.invalid", http.StatusForbidden},
		{"Origin", "http://127.0.0.1:1", http.StatusForbidden},
		{"Origin", "null", http.StatusForbidden},
		{"Host", "page.invalid", http.StatusForbidden},
		{"Host", "localhost.page.invalid", http.StatusForbidden},
	} {
		e.wantStatus(c.want, run, headers{"Mcp-Session-Id": session, c.name: c.value})
	}
	e.wantStatus(http.StatusRequestEntityTooLarge, run+strings.Repeat(" ", 8<<20), headers{"Mcp-Session-Id": session})
	e.wantStatus(http.StatusBadRequest, "hello", headers{"Mcp-Session-Id": session})
	e.wantFile("ran", "")
	e.wantStatus(http.StatusOK, run, headers{"Mcp-Session-Id": session, "Host": "localhost:80", "Origin": "http://localhost:80"})
	e.wantFile("ran", "x\n")

	if again := e.http(""); again.token != e.token {
		t.Error("a second server made a new token")
	}
	given := e.http("a token from the environment")
	given.wantStatus(http.StatusOK, initialize, nil)
	given.wantStatus(http.StatusUnauthorized, initialize, headers{"Authorization": "Bearer " + e.token})

	e.check(os.WriteFile(e.tokenPath(), []byte("\n"), 0o600))
	if _, err := e.home.Run("mcp", "--http", ":0"); err == nil || !strings.Contains(err.Error(), "too easy to guess") {
		t.Errorf("an empty token gave %v", err)
	}
}

func TestAShellIsNotAConnection(t *testing.T) {
	e := newWorld(t, anything).http("")
	shell := e.peer(oldest).run("new", "export TZ=kept").Shell
	for _, revision := range []string{withSession, sessionless} {
		p := e.peer(revision)
		p.want(p.run(shell, "echo $TZ"), events.Exited, "kept\n")
		p.want(p.run("new", "echo $TZ"), events.Exited, "\n")
	}
}

func TestAResentCallDoesNotRunTwice(t *testing.T) {
	e := newWorld(t, anything).http("")

	// Without sessions, a broken stream is a cancellation.
	p, call := e.peer(sessionless), args{"command": blocker("a"), "shell_id": "new"}
	cancel := p.begin(call)
	pid := e.awaitBlocker("a")
	cancel()
	e.awaitGone(pid)
	e.unblock("a")
	p.wantIn(p.want(p.call("ssh_run_command", call), events.Cancelled, "one\n").text, "replayed", "once more")
	e.wantFile("a", pid+"\n")
	p.want(p.call("ssh_run_command", call), events.Exited, "one\ntwo\n")

	// In a session the command goes on.
	session := headers{"Mcp-Session-Id": e.wantStatus(http.StatusOK, initialize, nil).Get("Mcp-Session-Id")}
	call["command"] = blocker("b")
	ctx, cut := context.WithCancel(t.Context())
	broken := make(chan struct{})
	go func() {
		defer close(broken)
		_, _, _, _ = e.post(ctx, toolCall(1, "ssh_run_command", call), session) // it is to be cut
	}()
	pid = e.awaitBlocker("b")
	cut()
	<-broken
	p.run("new", "true") // by now the server has seen the break
	e.unblock("b")
	_, _, text, err := e.post(t.Context(), toolCall(2, "ssh_run_command", call), session)
	e.check(err)
	e.wantIn(text, "EXITED exit=5", `"replayed":true`)
	e.wantFile("b", pid+"\n")
}

func TestOldSessionsMakeRoom(t *testing.T) {
	e := newWorld(t, anything).http("")
	open := func() headers {
		return headers{"Mcp-Session-Id": e.wantStatus(http.StatusOK, initialize, nil).Get("Mcp-Session-Id")}
	}
	const ping = `{"jsonrpc":"2.0","id":1,"method":"ping"}`
	first, last := open(), headers{}
	for range 256 {
		last = open()
	}
	e.eventually("the first session ends", func() bool {
		status, _, _, _ := e.post(t.Context(), ping, first)
		return status == http.StatusNotFound
	})
	e.wantStatus(http.StatusOK, ping, last)
}

func TestHTTPS(t *testing.T) {
	w := newWorld(t, anything)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	w.check(err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), DNSNames: []string{"box.test"}, IPAddresses: []net.IP{{127, 0, 0, 1}}}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	w.check(err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	w.check(err)
	w.write("cert", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})))
	w.write("key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))

	e := w.http("", "--tls-cert", w.path("cert"), "--tls-key", w.path("key"))
	e.transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
	e.transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(w.read("cert")))
	w.wantIn(e.url, "https://")
	w.want(e.peer(sessionless).run("new", "echo hi"), events.Exited, "hi\n")
	e.wantStatus(http.StatusOK, initialize, headers{"Host": "box.test"})
	e.wantStatus(http.StatusForbidden, initialize, headers{"Host": "page.invalid"})
}
