package bus

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
)

// quiet marks the messages that are logged only for debugging.
var quiet = []string{
	// About one connection: a stranger could fill the disk with these.
	" - cid:", " - wid:", "websocket: ", "websocket handshake error",
	// Untrue of a hub, whose routes are checked against a pinned key.
	"solicited routes will not be verified",
}

// natsLog passes the server's messages on, and keeps the first fatal one, which
// is the only sign that the server has failed to start.
type natsLog struct {
	to    *slog.Logger
	fatal atomic.Pointer[string]
}

func (l *natsLog) Tracef(string, ...any)           {}
func (l *natsLog) Debugf(string, ...any)           {}
func (l *natsLog) Noticef(format string, v ...any) { l.write(slog.LevelDebug, format, v) }
func (l *natsLog) Warnf(format string, v ...any)   { l.write(slog.LevelWarn, format, v) }
func (l *natsLog) Errorf(format string, v ...any)  { l.write(slog.LevelError, format, v) }

func (l *natsLog) Fatalf(format string, v ...any) {
	message := fmt.Sprintf(format, v...)
	l.fatal.CompareAndSwap(nil, &message)
	l.write(slog.LevelError, format, v)
}

func (l *natsLog) write(level slog.Level, format string, v []any) {
	message := fmt.Sprintf(format, v...)
	if slices.ContainsFunc(quiet, func(mark string) bool { return strings.Contains(message, mark) }) {
		level = slog.LevelDebug
	}
	l.to.Log(context.Background(), level, "nats", "message", message)
}
