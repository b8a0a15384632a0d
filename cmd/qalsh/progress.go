package main

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"time"
)

const (
	progressEvery = 100 * time.Millisecond
	progressWidth = 24
	eraseLine     = "\r\x1b[K"
)

// progressBar draws a copy's progress on standard error, if that is a terminal.
type progressBar struct {
	mu           sync.Mutex
	visible      bool
	began, drawn time.Time
}

func newProgressBar() *progressBar { return &progressBar{visible: isTerminal(os.Stderr)} }

func (b *progressBar) show(done, total int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if !b.visible || total <= 0 || now.Sub(b.drawn) < progressEvery {
		return
	}
	if b.drawn = now; b.began.IsZero() {
		b.began = now
	}
	const megabyte = 1e6
	share := min(max(float64(done)/float64(total), 0), 1)
	line := fmt.Sprintf("[%-*s] %3.0f%%  %.1f of %.1f MB",
		progressWidth, strings.Repeat("=", int(share*progressWidth)), share*100, float64(done)/megabyte, float64(total)/megabyte)
	if seconds := now.Sub(b.began).Seconds(); seconds > 0 {
		line += fmt.Sprintf("  %.1f MB/s", float64(done)/megabyte/seconds)
	}
	fmt.Fprint(os.Stderr, eraseLine+line)
}

// clear removes the bar for good.
func (b *progressBar) clear() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.visible = false; !b.drawn.IsZero() {
		fmt.Fprint(os.Stderr, eraseLine)
	}
}
