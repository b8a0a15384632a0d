package ssh

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"

	"qalsh/runner"
	"qalsh/runner/proctree"
	"qalsh/runner/shell"
)

const (
	// maxTrailerBytes bounds a trailer, which may hold two environments and unread input, in hex.
	maxTrailerBytes = 16 << 20
	// A shell gives a process that a signal ended this status plus the signal.
	signalStatus, maxSignal = 128, 64

	lostStatus = runner.LostError("the shell that ran it on the host was killed")
)

// order is a script and its input, as supervisor.sh takes them.
type order struct {
	shell.Script
	stdin []byte
}

// chore is an order of qalsh's own, with its output on the usual descriptors.
func chore(format string, args ...any) order {
	return order{Script: shell.Script{Text: "(exec >&3 2>&4 3>&- 4>&-\n" + fmt.Sprintf(format, args...) + "\n)"}}
}

// ending is what an order's trailer says.
type ending struct {
	shell.Ending
	interrupted bool
	left        proctree.Leftovers
	unread      []byte
}

func (o order) returnsInput() bool { return len(o.stdin) > 0 && o.SharesInput }

func (o order) inHex() bool { return o.ReportsState || o.returnsInput() }

func (o order) text(token string) string {
	way := "qalsh_step"
	if o.returnsInput() {
		way = "{ qalsh_step; cat; }"
	}
	if o.inHex() {
		way += " 2>&1 | qalsh_hex"
	}
	if len(o.stdin) > 0 {
		way = "printf '" + printfFormat(o.stdin) + "' 2>/dev/null | " + way
	}
	// One compound command, so that a text that is cut short runs nothing.
	return fmt.Sprintf("{ qalsh_script() {\n%s\n}\nqalsh_way() { %s; }\nqalsh_run %s; }\n", o.Text, way, token)
}

// printfFormat is what makes printf write any bytes.
func printfFormat(data []byte) string {
	format := make([]byte, 0, len(data))
	for _, b := range data {
		if b < ' ' || b > '~' || strings.IndexByte(`%\'-`, b) >= 0 {
			format = append(format, '\\', '0'+b>>6, '0'+b>>3&7, '0'+b&7)
		} else {
			format = append(format, b)
		}
	}
	return string(format)
}

// ending reads a trailer: what was left running, the report, the shell's word on a signal, the status, and unread input.
func (o order) ending(token string, trailer []byte) (end ending, err error) {
	left, said, _ := strings.Cut(string(trailer), token+"/")
	for entry := range strings.Lines(left) {
		if name := strings.TrimSuffix(entry[1:], "\n"); entry[0] == '!' {
			end.left.Surviving = append(end.left.Surviving, name)
		} else {
			end.left.Stopped = append(end.left.Stopped, name)
		}
	}
	if o.inHex() {
		decoded, _ := hex.DecodeString(strings.Join(strings.Fields(said), "")) // what is damaged has no status
		said = string(decoded)
	}
	report, rest, _ := strings.Cut(said, token)
	status, unread, _ := strings.Cut(rest, "\n")
	if end.Exit.Code, err = strconv.Atoi(status); err != nil {
		return end, lostStatus
	}
	cut := strings.LastIndexAny(report, "\x00"+shell.ReportMissing) + 1
	end.Started, end.Report, end.unread = true, report[:cut], []byte(unread)
	if signal := end.Exit.Code - signalStatus; signal > 0 && signal <= maxSignal && cut < len(report) {
		end.Exit = shell.Exit{Signal: signal}
	}
	return end, nil
}

// output is an order's two streams. Each ends in a trailer between two copies of a token that no command can see.
type output struct {
	stdout, stderr stream
	mu             sync.Mutex
	detached       bool
}

type stream struct {
	of    *output
	to    io.Writer
	fence []byte
	// held may be the start of the fence.
	held, trailer   []byte
	inTrailer, done bool
	// received counts all that was written.
	received int64
}

func newOutput(token string, stdout, stderr io.Writer) *output {
	o, fence := new(output), []byte("\x1e"+token)
	o.stdout, o.stderr = stream{of: o, to: stdout, fence: fence}, stream{of: o, to: stderr, fence: fence}
	return o
}

// detach makes sure that nothing more is written, whatever still arrives.
func (o *output) detach() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.detached = true
}

func (s *stream) readFrom(source io.Reader, buffer []byte) error {
	for !s.done {
		n, err := source.Read(buffer)
		if _, tooLong := s.Write(buffer[:n]); tooLong != nil || err != nil && !s.done {
			return errors.Join(tooLong, err)
		}
	}
	return nil
}

func (s *stream) Write(chunk []byte) (int, error) {
	s.received += int64(len(chunk))
	data := chunk
	if len(s.held) > 0 {
		data = append(s.held, chunk...)
	}
	for s.held = nil; !s.done; s.done, s.inTrailer = s.inTrailer, true {
		before, after, found := bytes.Cut(data, s.fence)
		if last := bytes.LastIndexByte(before, s.fence[0]); !found && last >= 0 && bytes.HasPrefix(s.fence, before[last:]) {
			before, s.held = before[:last], bytes.Clone(before[last:])
		}
		if !s.inTrailer {
			s.pass(before)
		} else if s.trailer = append(s.trailer, before...); len(s.trailer) > maxTrailerBytes {
			return 0, errors.New("the trailer is too long")
		}
		if data = after; !found {
			break
		}
	}
	return len(chunk), nil
}

func (s *stream) pass(data []byte) {
	s.of.mu.Lock()
	defer s.of.mu.Unlock()
	if s.to != nil && len(data) > 0 && !s.of.detached {
		_, _ = s.to.Write(data) // a writer that wants no more ends the context
	}
}
