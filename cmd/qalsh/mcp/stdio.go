package mcp

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// lastCallGrace lets quick calls finish when the input ends right behind them, as it does in a script.
const lastCallGrace = 500 * time.Millisecond

// ServeStreams speaks to one client, a message a line, until in or ctx ends.
func (s *Server) ServeStreams(ctx context.Context, in io.Reader, out io.Writer) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	l := &link{in: bufio.NewReader(in), out: out, order: &s.order, hangUp: hangUp, open: map[jsonrpc.ID]*batch{}, closed: make(chan struct{})}
	if _, err := s.protocol.Connect(ctx, l, &sdk.ServerSessionOptions{State: &sdk.ServerSessionState{LogLevel: endingLevel}}); err != nil {
		return err
	}
	<-ctx.Done()
	l.drain(lastCallGrace)
	s.stop()
	l.drain(stopGrace)
	return l.Close()
}

// link stands in for the SDK's transport, which ends at the first bad message,
// drops the calls that are open when its input ends, and allocates 100 KB to read each one.
type link struct {
	in     *bufio.Reader
	unread []jsonrpc.Message
	order  *order
	hangUp func()

	writing sync.Mutex
	out     io.Writer

	mu      sync.Mutex
	open    map[jsonrpc.ID]*batch // the calls that have no response yet; nil for one that came alone
	drained chan struct{}         // closed when there are none left, if anyone waits for that

	closing sync.Once
	closed  chan struct{}
}

// batch gathers the responses to an array of messages, which revision 2025-03-26 allows.
type batch struct {
	awaited   int
	responses [][]byte
}

func (l *link) Connect(context.Context) (sdk.Connection, error) { return l, nil }

func (l *link) SessionID() string { return "" }

func (l *link) Close() error {
	l.closing.Do(func() { close(l.closed) })
	l.hangUp()
	return nil
}

func (l *link) Read(context.Context) (jsonrpc.Message, error) {
	for len(l.unread) == 0 {
		line, tooLong, err := l.readLine()
		switch line = bytes.TrimSpace(line); {
		case tooLong:
			l.reject(jsonrpc.CodeInvalidRequest, fmt.Sprintf("the message is longer than %d bytes", maxMessageBytes))
		case len(line) > 0:
			l.accept(line)
		case err != nil:
			l.hangUp()
			<-l.closed // once it hears of the end, the SDK writes no more responses
			return nil, io.EOF
		}
	}
	message := l.unread[0]
	l.unread[0], l.unread = nil, l.unread[1:]
	if request, ok := message.(*jsonrpc.Request); ok && request.IsCall() && request.Method == "tools/call" {
		l.order.enter(request.ID)
	}
	return message, nil
}

// readLine keeps none of a line that is too long.
func (l *link) readLine() (line []byte, tooLong bool, err error) {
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

// envelope is a request or notification. The server asks nothing, so it expects no response.
type envelope struct {
	Version string          `json:"jsonrpc"`
	ID      any             `json:"id"`
	Method  string          `json:"method"`
	Params  json.RawMessage `json:"params"`
	Error   json.RawMessage `json:"error"`
}

func (l *link) accept(line []byte) {
	var (
		envelopes = make([]envelope, 1)
		together  *batch
		err       error
	)
	if line[0] == '[' {
		together, err = &batch{}, json.Unmarshal(line, &envelopes)
	} else {
		err = json.Unmarshal(line, &envelopes[0])
	}
	if _, malformed := errors.AsType[*json.SyntaxError](err); malformed {
		l.reject(jsonrpc.CodeParseError, "the line is not JSON: send one message a line")
		return
	}
	if err != nil || len(envelopes) == 0 {
		l.reject(jsonrpc.CodeInvalidRequest, "the message is not JSON-RPC 2.0")
		return
	}
	for _, e := range envelopes {
		switch id, err := jsonrpc.MakeID(e.ID); {
		case e.Error != nil: // an error about an error could go back and forth for ever
		case err != nil || e.Version != "2.0" || e.Method == "":
			l.reject(jsonrpc.CodeInvalidRequest, "the message is not a JSON-RPC 2.0 request")
		case id.IsValid() && e.Method != "subscriptions/listen" && !l.expect(id, together): // a subscription lasts as long as the link
			l.reject(jsonrpc.CodeInvalidRequest, "an earlier request with this id has not been answered")
		default:
			l.unread = append(l.unread, &jsonrpc.Request{ID: id, Method: e.Method, Params: e.Params})
		}
	}
}

func (l *link) reject(code int64, why string) {
	_ = l.Write(context.Background(), &jsonrpc.Response{Error: &jsonrpc.Error{Code: code, Message: why}}) // a failure ends the link
}

func (l *link) expect(id jsonrpc.ID, together *batch) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, taken := l.open[id]; taken {
		return false
	}
	if l.open[id] = together; together != nil {
		together.awaited++
	}
	return true
}

func (l *link) Write(_ context.Context, message jsonrpc.Message) error {
	line, err := encode(message)
	if err != nil {
		return err
	}
	l.writing.Lock()
	defer l.writing.Unlock()
	if response, ok := message.(*jsonrpc.Response); ok {
		l.order.answered(response.ID)
		defer l.noteDrained()
		if line = l.settle(response.ID, line); line == nil {
			return nil
		}
	}
	if _, err = l.out.Write(append(line, '\n')); err != nil {
		l.hangUp()
	}
	return err
}

// encode spares a result, which is compact JSON already, another pass through the encoder.
func encode(message jsonrpc.Message) ([]byte, error) {
	response, ok := message.(*jsonrpc.Response)
	if !ok || response.Error != nil {
		return jsonrpc.EncodeMessage(message)
	}
	id, err := json.Marshal(response.ID.Raw())
	return slices.Concat([]byte(`{"jsonrpc":"2.0","id":`), id, []byte(`,"result":`), response.Result, []byte("}")), err
}

// settle returns what a response lets be sent: itself, its whole batch, or nothing yet.
func (l *link) settle(id jsonrpc.ID, response []byte) []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	together := l.open[id]
	delete(l.open, id)
	if together == nil {
		return response
	}
	if together.responses = append(together.responses, response); len(together.responses) < together.awaited {
		return nil
	}
	return fmt.Appendf(nil, "[%s]", bytes.Join(together.responses, []byte{','}))
}

func (l *link) noteDrained() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.open) == 0 && l.drained != nil {
		close(l.drained)
		l.drained = nil
	}
}

// drain waits, up to limit, until every call has been answered.
func (l *link) drain(limit time.Duration) {
	drained := make(chan struct{})
	l.mu.Lock()
	l.drained = drained
	l.mu.Unlock()
	go func() {
		l.writing.Lock() // the last response may be on its way out
		defer l.writing.Unlock()
		l.noteDrained()
	}()
	select {
	case <-drained:
	case <-l.closed:
	case <-time.After(limit):
	}
}
