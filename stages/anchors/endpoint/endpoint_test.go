package endpoint

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestPostJoinsThePathAndFollowsNoRedirect(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(http.StatusTemporaryRedirect)
		_, _ = io.WriteString(w, r.RequestURI)
	}))
	defer server.Close()
	for suffix, want := range map[string]string{"": "/add", "/": "/add", "/a/?k=v": "/a/add?k=v"} {
		status, reply, err := URL(server.URL+suffix).Post(t.Context(), "add", "text/plain", nil)
		if err != nil || status != http.StatusTemporaryRedirect || string(reply) != want {
			t.Errorf("%q: %d, %s, %v", suffix, status, reply, err)
		}
	}
}

func TestErrorsHoldNoPartOfTheURL(t *testing.T) {
	flood := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, maxReplyBytes+1)) }))
	defer flood.Close()
	selfSigned := httptest.NewUnstartedServer(nil)
	selfSigned.Config.ErrorLog = log.New(io.Discard, "", 0)
	selfSigned.StartTLS()
	defer selfSigned.Close()
	gone := httptest.NewServer(nil)
	gone.Close()
	for address, want := range map[string]string{
		flood.URL: "over", selfSigned.URL: "certificate", gone.URL: "refused", strings.Replace(flood.URL, "http", "https", 1): "protocol",
	} {
		_, _, err := URL(address+"/SECRET").Post(t.Context(), "", "text/plain", nil)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") || strings.Contains(err.Error(), "127.0.0.1") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestQuoteMasksWhatAServerEchoes(t *testing.T) {
	got := URL("https://user:pass%21word@tenant.rpc.test/v3/pathkey?key=querykey").Quote("no v3 pass!word tenant pathkey querykey\x1b[2J\n")
	if !strings.HasPrefix(got, "no v3 *** *** *** ***") || strings.ContainsAny(got, "\x1b\n") {
		t.Errorf("got %q", got)
	}
}
