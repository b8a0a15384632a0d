package mcp

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	// firstSessionless is the first revision that has no sessions.
	firstSessionless = "2026-07-28"
	// Clients seldom end their sessions. Shells and jobs do not depend on one.
	maxSessions = 256
	sessionLife = 24 * time.Hour

	maxHeaderBytes = 64 << 10
	headerTimeout  = 10 * time.Second
	requestTimeout = time.Minute // to read a request, and for an idle connection
)

// Endpoint is where a Server is to be reached over HTTP.
type Endpoint struct {
	listener net.Listener
	tls      *tls.Config // nil for plain HTTP
}

// Listen opens an endpoint. An address without a host means loopback, and any
// other than loopback needs a certificate, as the token would travel in the clear.
func Listen(address, certFile, keyFile string) (*Endpoint, error) {
	if _, err := strconv.ParseUint(address, 10, 16); err == nil {
		address = ":" + address
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, fmt.Errorf("%s is not an address: write :PORT or HOST:PORT", shown(address))
	}
	if host == "" || host == "localhost" {
		host = "127.0.0.1"
	}
	e := &Endpoint{}
	switch {
	case certFile != "":
		certificate, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			return nil, fmt.Errorf("cannot load the certificate: %w", err)
		}
		e.tls = &tls.Config{Certificates: []tls.Certificate{certificate}}
	case !isLoopback(host):
		return nil, fmt.Errorf("%s is not a loopback address, so the token would cross the network in the clear: add --tls-cert and --tls-key, or use --http :%s",
			shown(host), port)
	}
	e.listener, err = net.Listen("tcp", net.JoinHostPort(host, port))
	return e, err
}

// Close gives up an endpoint that was not served.
func (e *Endpoint) Close() error { return e.listener.Close() }

func (e *Endpoint) scheme() string {
	if e.tls != nil {
		return "https://"
	}
	return "http://"
}

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && ip.IsLoopback()
}

// ServeEndpoint speaks streamable HTTP until ctx ends. If token is "", it is the one in the agent's folder.
func (s *Server) ServeEndpoint(ctx context.Context, e *Endpoint, token string) error {
	token, source, err := s.token(token)
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler: e.guard(token, s.route()), TLSConfig: e.tls, ErrorLog: slog.NewLogLogger(s.config.Log.Handler(), slog.LevelDebug),
		MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: headerTimeout, ReadTimeout: requestTimeout,
	}
	defer context.AfterFunc(ctx, func() {
		s.finishWork()
		_ = server.Close() // Serve reports what matters
	})()
	s.config.Log.Info("ready", "url", e.scheme()+e.listener.Addr().String()+"/mcp", "agent", s.client.Agent(), "token", source)
	if e.tls != nil {
		err = server.ServeTLS(e.listener, "", "")
	} else {
		err = server.Serve(e.listener)
	}
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

// route serves both kinds of revision, which no one handler of the SDK does.
// Those with sessions need theirs to cancel a call and to be notified.
func (s *Server) route() http.Handler {
	protocol := func(*http.Request) *sdk.Server { return s.protocol }
	// guard checks Host, and knows the certificate's names as well as loopback's.
	options := sdk.StreamableHTTPOptions{MaxRequestBodyBytes: maxMessageBytes, DisableLocalhostProtection: true, SessionTimeout: sessionLife}
	withSessions := sdk.NewStreamableHTTPHandler(protocol, &options)
	options.Stateless, options.PropagateRequestCancellation = true, true
	sessionless := sdk.NewStreamableHTTPHandler(protocol, &options)

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer s.streams.open(r)()
		if r.Header.Get("Mcp-Protocol-Version") >= firstSessionless {
			sessionless.ServeHTTP(w, r)
			return
		}
		if r.Header.Get("Mcp-Session-Id") == "" {
			s.makeRoomForSession()
		}
		withSessions.ServeHTTP(w, r)
	})
}

// makeRoomForSession ends the oldest sessions. Their clients get a 404, and start new ones.
func (s *Server) makeRoomForSession() {
	var sessions []*sdk.ServerSession
	for session := range s.protocol.Sessions() {
		if session.ID() != "" {
			sessions = append(sessions, session)
		}
	}
	for _, session := range sessions[:max(len(sessions)+1-maxSessions, 0)] {
		go session.Close() // it waits for the session's calls
	}
}

// streamHeader ties a call to its HTTP request: headers are all of it that the SDK hands on.
const streamHeader = "Qalsh-Stream"

// streams are the HTTP requests that are open, so that a call can tell when its result has nowhere to go.
type streams struct {
	last atomic.Uint64
	live sync.Map // of context.Context
}

func (t *streams) open(r *http.Request) (done func()) {
	id := strconv.FormatUint(t.last.Add(1), 10)
	r.Header.Set(streamHeader, id)
	t.live.Store(id, r.Context())
	return func() { t.live.Delete(id) }
}

func (t *streams) of(request *sdk.CallToolRequest) context.Context {
	if request.Extra == nil {
		return context.Background()
	}
	if stream, ok := t.live.Load(request.Extra.Header.Get(streamHeader)); ok {
		return stream.(context.Context)
	}
	gone, cancel := context.WithCancel(context.Background())
	cancel()
	return gone
}
