package mcp

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"qalsh/events/identity"
)

const (
	// TokenVariable names the environment variable that can hold the bearer token.
	TokenVariable = "QALSH_MCP_TOKEN"
	minTokenBytes = 16
)

// token returns the bearer token, and where an operator can find it.
func (s *Server) token(given string) (token, source string, err error) {
	token, source = given, "$"+TokenVariable
	if given == "" {
		source = filepath.Join(s.agentDir(), "mcp-token")
		if token, err = storedToken(source); err != nil {
			return "", "", err
		}
	}
	if token = strings.TrimSpace(token); len(token) < minTokenBytes {
		return "", "", fmt.Errorf("the token in %s is too easy to guess: use at least %d random characters, or remove it to have one made", source, minTokenBytes)
	}
	return token, source, nil
}

func storedToken(path string) (string, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		_, err = file.WriteString(rand.Text() + "\n")
		err = errors.Join(err, file.Sync(), file.Close())
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	token, err := identity.ReadTrusted(path, identity.OwnerOnly)
	return string(token), err
}

// guard admits only requests that carry the token and that no web page made.
func (e *Endpoint) guard(token string, next http.Handler) http.Handler {
	// Hashes are compared so that not even the token's length shows in the timing.
	want := sha256.Sum256([]byte(token))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scheme, offered, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		got := sha256.Sum256([]byte(strings.TrimSpace(offered)))
		switch origin := r.Header.Get("Origin"); {
		case !e.answersTo(r.Host):
			http.Error(w, "the Host header does not name this server", http.StatusForbidden)
		case origin != "" && !strings.EqualFold(origin, e.scheme()+r.Host):
			http.Error(w, "requests from another origin are not accepted", http.StatusForbidden)
		case subtle.ConstantTimeCompare(got[:], want[:]) != 1 || !strings.EqualFold(scheme, "Bearer"):
			w.Header().Set("WWW-Authenticate", `Bearer realm="qalsh"`)
			http.Error(w, "send `Authorization: Bearer TOKEN`; the server's log says where its token is kept", http.StatusUnauthorized)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// answersTo turns away a name that a web page has pointed at this address.
func (e *Endpoint) answersTo(authority string) bool {
	host := strings.ToLower((&url.URL{Host: authority}).Hostname())
	return isLoopback(host) || e.tls != nil && e.tls.Certificates[0].Leaf.VerifyHostname(host) == nil
}
