package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"

	"golang.org/x/sys/unix"

	"qalsh/events"
	"qalsh/events/text"
)

// printf writes part of a result.
func (c *cli) printf(format string, args ...any) { fmt.Fprintf(c.out, format, args...) }

// flush writes out the results so far. A reader that has left, as head does, is no failure.
func (c *cli) flush() error {
	if err := c.out.Flush(); !errors.Is(err, syscall.EPIPE) {
		return err
	}
	return nil
}

// writeError is the first error in writing results, if there has been one. It writes nothing.
func (c *cli) writeError() error {
	_, err := c.out.Write(nil)
	return err
}

// say writes one line for people, after any results that came before it.
func (c *cli) say(format string, args ...any) {
	_ = c.out.Flush() // finish reports it
	message := strings.TrimSpace(text.SanitiseFile(fmt.Sprintf(format, args...)))
	fmt.Fprintln(os.Stderr, "qalsh: "+strings.ReplaceAll(message, "\n", "; "))
}

// report prints a result as JSON if that was asked for, and else as one line of text.
func (c *cli) report(result any, format string, args ...any) {
	if c.json {
		c.printJSON(result)
		return
	}
	c.printf(format+"\n", args...)
}

// printJSON writes a value as one line that is safe on a terminal.
func (c *cli) printJSON(value any) {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		// Only a time outside the years 0 to 9999 does this, and only a lying device sends one.
		c.say("the device's answer cannot be written as JSON: %v", err)
		os.Exit(exitFailure)
	}
	c.printf("%s", escapeUnprintable(line.String()))
}

// escapeUnprintable rewrites the characters that JSON allows in a string and a terminal would act on.
func escapeUnprintable(encoded string) string {
	if text.IsSanitised(encoded) {
		return encoded
	}
	var escaped strings.Builder
	for _, r := range encoded {
		if r == '\n' || unicode.IsPrint(r) {
			escaped.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		}
	}
	return escaped.String()
}

// printTable aligns rows. A cell must be on one line and hold no tab, as text.Quote and text.Visible ensure.
func (c *cli) printTable(rows [][]string) {
	var aligned strings.Builder
	table := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(table, strings.Join(row, "\t")) // an empty last cell too, or its row would end the column before it
	}
	_ = table.Flush() // a Builder takes everything
	for line := range strings.Lines(aligned.String()) {
		c.printf("%s\n", strings.TrimRight(line, " \n"))
	}
}

// actionFields puts an action at the top level of a JSON object. A result has a "file" of its own.
type actionFields struct {
	Argv   []string       `json:"argv,omitempty"`
	Line   string         `json:"line,omitempty"`
	FileOp *events.FileOp `json:"file_op,omitempty"`
	Chat   string         `json:"chat,omitempty"`
	Async  bool           `json:"async,omitempty"`
}

func fieldsOf(a *events.Action) actionFields {
	return actionFields{Argv: a.Argv, Line: a.Line, FileOp: a.File, Chat: a.Chat, Async: a.Async}
}

// listOf makes a nil slice print as [], not null.
func listOf[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}

func cents(amount int64) string { return strconv.FormatInt(amount, 10) + "¢" }

func priceText(flat, perSecond int64) string {
	switch {
	case perSecond != 0:
		return cents(flat) + " + " + cents(perSecond) + "/s"
	case flat == 0:
		return "free"
	}
	return cents(flat)
}

func clock(t events.Time) string { return t.Std().Format(time.RFC3339) }

func counted(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.FormatInt(n, 10) + " " + noun
}

// statusText is a status, with the command's exit status where it has one.
func statusText(status events.Status, exit *int64) string {
	if exit == nil {
		return text.Quote(string(status))
	}
	return fmt.Sprintf("%s %d", text.Quote(string(status)), *exit)
}

// visibleList joins texts that a device or a caller wrote.
func visibleList[T ~string](items []T) string {
	shown := make([]string, len(items))
	for i, item := range items {
		shown[i] = text.Visible(string(item))
	}
	return strings.Join(shown, ", ")
}

func isTerminal(file *os.File) bool {
	_, err := unix.IoctlGetTermios(int(file.Fd()), unix.TCGETS)
	return err == nil
}
