package store

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"qalsh/events"
)

const (
	receiptsSuffix = ".jsonl"
	// maxReceiptBytes allows for JSON's longest escape of every byte.
	maxReceiptBytes = 6 * events.MaxReplyBytes
)

// Receipts is an agent's receipts: one a line, in a file for each UTC day.
// Processes share a file by appending whole lines.
type Receipts struct {
	dir string

	mu   sync.Mutex
	file *os.File
	day  time.Time
}

// NewReceipts names an agent's receipts.
func NewReceipts(agentDir string) *Receipts {
	return &Receipts{dir: filepath.Join(agentDir, "receipts")}
}

// Append adds a line, which ends in a newline.
func (r *Receipts) Append(now time.Time, line []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if day := now.UTC().Truncate(24 * time.Hour); r.file == nil || !day.Equal(r.day) {
		if err := r.close(); err != nil {
			return err
		}
		file, err := openCreating(filepath.Join(r.dir, day.Format(time.DateOnly)+receiptsSuffix), os.O_RDWR|os.O_APPEND)
		if err != nil {
			return err
		}
		r.file, r.day = file, day
		if !endsInNewline(file) {
			line = append([]byte{'\n'}, line...)
		}
	}
	if _, err := r.file.Write(line); err != nil {
		return errors.Join(err, r.close()) // so that the next line steps past what was torn
	}
	return nil
}

func endsInNewline(file *os.File) bool {
	info, err := file.Stat()
	if err != nil || info.Size() == 0 {
		return err == nil
	}
	var last [1]byte
	_, err = file.ReadAt(last[:], info.Size()-1)
	return err == nil && last[0] == '\n'
}

// Close releases the day's file.
func (r *Receipts) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.close()
}

func (r *Receipts) close() error {
	file := r.file
	if r.file = nil; file == nil {
		return nil
	}
	return file.Close()
}

// Files lists the files, oldest first.
func (r *Receipts) Files() ([]string, error) {
	entries, err := os.ReadDir(r.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var paths []string
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), receiptsSuffix) {
			paths = append(paths, filepath.Join(r.dir, entry.Name()))
		}
	}
	return paths, nil
}

// Line is one line of a file. Text is valid until the next is read.
type Line struct {
	Path   string
	Number int
	Text   []byte
}

// Lines reads a file of receipts.
func Lines(path string) iter.Seq2[Line, error] {
	return func(yield func(Line, error) bool) {
		file, err := os.Open(path)
		if err != nil {
			yield(Line{}, err)
			return
		}
		defer file.Close()
		scanner := bufio.NewScanner(file)
		scanner.Buffer(make([]byte, bufio.MaxScanTokenSize), maxReceiptBytes)
		for number := 1; scanner.Scan(); number++ {
			if !yield(Line{Path: path, Number: number, Text: scanner.Bytes()}, nil) {
				return
			}
		}
		if err := scanner.Err(); err != nil {
			yield(Line{}, fmt.Errorf("%s: %w", path, err))
		}
	}
}
