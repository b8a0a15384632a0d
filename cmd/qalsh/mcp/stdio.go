package mcp

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// placeTimeout bounds the wait for a call to take its place, should it never be answered.
const placeTimeout = time.Second

// ServeStreams speaks to one client, a message a line, until in or ctx ends.
func (s *Server) ServeStreams(ctx context.Context, in io.ReadCloser, out io.WriteCloser) error {
	link := &link{order: &s.order, ended: s.stop}
	link.inner = sdk.IOTransport{Reader: &lines{Closer: in, in: bufio.NewReader(in), reject: link.reject}, Writer: out, MaxLineLength: -1}
	session, err := s.protocol.Connect(ctx, link, &sdk.ServerSessionOptions{State: &sdk.ServerSessionState{LogLevel: endingLevel}})
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		s.stop()
	case <-s.life.Done():
	}
	// A client that has stopped reading must not keep the server alive.
	closed := make(chan error, 1)
	go func() { closed <- session.Close() }()
	select {
	case err := <-closed:
		return err
	case <-time.After(stopGrace):
		return errors.New("the last calls could not be answered")
	}
}

// link is the SDK's connection, but one that outlives a bad message and keeps calls in order.
type link struct {
	sdk.Connection
	inner sdk.IOTransport
	order *order
	ended func()
}

// Connect implements sdk.Transport.
func (l *link) Connect(ctx context.Context) (_ sdk.Connection, err error) {
	l.Connection, err = l.inner.Connect(ctx)
	return l, err
}

func (l *link) Read(ctx context.Context) (jsonrpc.Message, error) {
	for {
		message, err := l.Connection.Read(ctx)
		switch {
		case err == nil:
			if request, ok := message.(*jsonrpc.Request); ok && request.IsCall() && request.Method == "tools/call" {
				l.order.enter(request.ID)
			}
			return message, nil
		case errors.Is(err, io.EOF) || ctx.Err() != nil:
			l.ended()
			return nil, err
		}
		l.reject(jsonrpc.CodeInvalidRequest, "the message is not JSON-RPC 2.0")
	}
}

func (l *link) Write(ctx context.Context, message jsonrpc.Message) error {
	if response, ok := message.(*jsonrpc.Response); ok {
		l.order.answered(response.ID)
	}
	err := l.Connection.Write(ctx, message)
	if err != nil && ctx.Err() == nil {
		l.ended()
	}
	return err
}

func (l *link) reject(code int64, why string) {
	_ = l.Write(context.Background(), &jsonrpc.Response{Error: &jsonrpc.Error{Code: code, Message: why}}) // a failure ends the link
}

// lines passes on the lines that are JSON, each ending in a newline, and rejects
// the others. However its input ends, it reports io.EOF.
type lines struct {
	io.Closer
	in     *bufio.Reader
	reject func(code int64, why string)
	unread []byte
}

func (l *lines) Read(p []byte) (int, error) {
	for len(l.unread) == 0 {
		line, tooLong, err := l.next()
		switch line = bytes.TrimSpace(line); {
		case tooLong:
			l.reject(jsonrpc.CodeInvalidRequest, fmt.Sprintf("the message is longer than %d bytes", maxMessageBytes))
		case json.Valid(line) && (line[0] == '{' || line[0] == '['):
			l.unread = append(line, '\n')
		case len(line) > 0:
			l.reject(jsonrpc.CodeParseError, "the line is not a JSON object: send one message a line")
		case err != nil:
			return 0, io.EOF
		}
	}
	n := copy(p, l.unread)
	l.unread = l.unread[n:]
	return n, nil
}

// next reads a line, and keeps none of one that is too long.
func (l *lines) next() (line []byte, tooLong bool, err error) {
	for {
		piece, err := l.in.ReadSlice('\n')
		if tooLong = tooLong || len(line)+len(piece) > maxMessageBytes; tooLong {
			line = nil
		} else {
			line = append(line, piece...)
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line, tooLong, err
		}
	}
}

// order holds each call back until the one before it has taken its place in its
// chat. The SDK gives every call a goroutine, so `cd x` and `make`, sent
// together, could otherwise swap.
type order struct {
	mu     sync.Mutex
	id     jsonrpc.ID
	placed chan struct{} // nil if no call is on its way to its place
}

func (o *order) enter(id jsonrpc.ID) {
	o.mu.Lock()
	placed := o.placed
	o.mu.Unlock()
	if placed != nil {
		select {
		case <-placed:
		case <-time.After(placeTimeout):
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.id, o.placed = id, make(chan struct{})
}

func (o *order) pass() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.release()
}

// answered passes a call that was turned away before it had a place.
func (o *order) answered(id jsonrpc.ID) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if id == o.id {
		o.release()
	}
}

func (o *order) release() {
	if o.placed != nil {
		close(o.placed)
		o.placed = nil
	}
}
