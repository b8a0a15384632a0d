package receipt

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"qalsh/events"
	"qalsh/events/checks"
	"qalsh/events/identity"
	"qalsh/events/text"
)

const (
	exportVersion = 1
	// maxExportDevices bounds what verifying an export keeps.
	maxExportDevices = 100_000
	// ExportHeadBytes of a file are enough for IsExport.
	ExportHeadBytes = 256
)

// exportLine is one line of the file: a head, then for each device its key and its ExportLines, then the count of devices.
type exportLine struct {
	Version int64 `json:"export_version,omitempty"`
	events.Period
	Key identity.Key `json:"device_key,omitzero"`
	// Index and Hash go with a transcript. They let a failure name the line that was changed.
	Index *int64      `json:"index,omitempty"`
	Hash  events.Hash `json:"transcript_sha256,omitzero"`
	events.ExportLine
	Devices int64 `json:"devices,omitempty"`
}

func (l *exportLine) kinds() int {
	set := []bool{l.Version != 0, !l.Key.IsZero(), l.Transcript != nil, l.Withheld != nil, l.Anchor != nil, l.Checkpoint != "", l.Devices != 0}
	return len(slices.DeleteFunc(set, func(is bool) bool { return !is }))
}

// IsExport tells an export from a receipt, by the start of the file.
func IsExport(head []byte) bool {
	_, rest, _ := bytes.Cut(head, []byte(`"export_version"`))
	return bytes.HasPrefix(bytes.TrimSpace(rest), []byte(":")) // in a receipt it could be a word of the command
}

// exportCheck verifies the lines of a file, in order.
type exportCheck struct {
	queue    checks.Queue
	lines    int64
	period   events.Period
	sections []*section
	keys     map[identity.Key]bool
	ended    bool
}

// add checks a line. also is a further check of it, which may run on any core.
func (c *exportCheck) add(line *exportLine, size int, also func() error) error {
	c.lines++
	number := c.lines
	locate := func(err error) error {
		if t := line.Transcript; t != nil {
			return fmt.Errorf("line %d, request %s: %w", number, text.Quote(text.Clip(t.Request.Body.ID, events.MaxIDBytes)), err)
		}
		return fmt.Errorf("line %d: %w", number, err)
	}
	rest, err := c.step(line)
	if err != nil {
		return c.queue.Wait(locate(err))
	}
	return c.queue.Add(checks.Check{Bytes: size, Locate: locate, Run: func(batch *checks.Signatures) error {
		if err := also(); err != nil || rest == nil {
			return err
		}
		return rest(batch)
	}})
}

func (c *exportCheck) open() *section {
	if n := len(c.sections); n > 0 && !c.sections[n-1].sealed {
		return c.sections[n-1]
	}
	return nil
}

func (c *exportCheck) step(line *exportLine) (rest func(*checks.Signatures) error, err error) {
	open, isTranscript := c.open(), line.Transcript != nil
	switch {
	case line.kinds() != 1, line.Version == 0 && line.Period != events.Period{}, isTranscript != (line.Index != nil), isTranscript == line.Hash.IsZero():
		return nil, errors.New("it is not a line that an export has")
	case c.ended:
		return nil, errors.New("it comes after the export's last line")
	case (c.lines == 1) != (line.Version == exportVersion), line.Version < 0:
		return nil, errors.New("an export has one head, on its first line")
	case line.Version != 0:
		if c.period, c.keys = line.Period, map[identity.Key]bool{}; line.Until != 0 && line.Until <= line.Since {
			return nil, errors.New("its period ends before it begins")
		}
	case line.Key.IsZero() && line.Devices == 0:
		return c.entry(open, line)
	case open != nil:
		return nil, errors.New("the device before it has no checkpoint")
	case line.Devices != 0:
		if c.ended = true; line.Devices != int64(len(c.sections)) {
			return nil, fmt.Errorf("it counts %d devices, and the export has %d", line.Devices, len(c.sections))
		}
	case c.keys[line.Key] || len(c.sections) == maxExportDevices:
		return nil, fmt.Errorf("an export has each device once, and at most %d", maxExportDevices)
	default:
		c.keys[line.Key] = true
		c.sections = append(c.sections, &section{Exported: Exported{Key: line.Key, Period: c.period}})
	}
	return nil, nil
}

func (c *exportCheck) entry(open *section, line *exportLine) (rest func(*checks.Signatures) error, err error) {
	switch {
	case open == nil:
		return nil, errors.New("it belongs to no device")
	case line.Transcript != nil && *line.Index != open.leaves.End:
		return nil, fmt.Errorf("it is entry %d, where entry %d belongs: entries were dropped or reordered", *line.Index, open.leaves.End)
	case line.Transcript != nil && line.Transcript.Hash() != line.Hash:
		return nil, errors.New("its transcript was altered")
	}
	return open.add(&line.ExportLine, line.Hash)
}

func (c *exportCheck) finish(failure error) ([]Exported, error) {
	if failure == nil && !c.ended {
		failure = fmt.Errorf("it is cut short after line %d", c.lines)
	}
	if err := c.queue.Wait(failure); err != nil {
		return nil, err
	}
	found := make([]Exported, len(c.sections))
	for i, s := range c.sections {
		found[i] = s.Exported
	}
	return found, nil
}

// VerifyExport checks a whole export, holding only a few lines at a time. The
// keys in the result are only the file's claim: compare them with pinned ones.
func VerifyExport(file io.Reader) ([]Exported, error) {
	var check exportCheck
	lines := bufio.NewScanner(file)
	lines.Buffer(nil, MaxFileBytes)
	for lines.Scan() {
		data := bytes.Clone(lines.Bytes())
		if check.lines == 0 {
			data = bytes.TrimPrefix(data, []byte("\uFEFF"))
		}
		line, err := parseExportLine(data)
		if err != nil {
			return check.finish(fmt.Errorf("line %d: %w", check.lines+1, err))
		}
		// As for a receipt, writing the line out again shows whatever encoding/json overlooked.
		err = check.add(line, len(data), func() error {
			canonical, err := marshalLine(line)
			if err != nil {
				return err
			}
			return sameJSON(data, canonical)
		})
		if err != nil {
			return check.finish(err)
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return check.finish(fmt.Errorf("line %d has more than %d bytes", check.lines+1, MaxFileBytes))
	}
	return check.finish(lines.Err())
}

func parseExportLine(data []byte) (*exportLine, error) {
	var line exportLine
	switch err := json.Unmarshal(data, &line); {
	case line.Version > exportVersion:
		return nil, fmt.Errorf("the export has format version %d and this release reads %d: upgrade qalsh", line.Version, exportVersion)
	case err != nil:
		return nil, fmt.Errorf("it is damaged or cut short: %s", text.Clip(text.Visible(err.Error()), maxQuotedBytes))
	case !utf8.Valid(data):
		return nil, errors.New("it is not UTF-8")
	}
	return &line, nil
}

// ExportWriter writes an export, and verifies it as it goes. After any error the file is of no use.
type ExportWriter struct {
	out   *bufio.Writer
	check exportCheck
}

// NewExport begins an export of a period.
func NewExport(file io.Writer, period events.Period) (*ExportWriter, error) {
	w := &ExportWriter{out: bufio.NewWriter(file)}
	return w, w.write(&exportLine{Version: exportVersion, Period: period})
}

// Device begins a device's lines.
func (w *ExportWriter) Device(key identity.Key) error { return w.write(&exportLine{Key: key}) }

// Add writes the device's next line. It keeps the line for a while, so do not change it.
func (w *ExportWriter) Add(next events.ExportLine) error {
	line := &exportLine{ExportLine: next}
	if open := w.check.open(); open != nil && next.Transcript != nil {
		line.Index, line.Hash = new(open.leaves.End), next.Transcript.Hash()
	}
	return w.write(line)
}

// Close writes the last line, and returns what the export proves.
func (w *ExportWriter) Close() ([]Exported, error) {
	err := w.write(&exportLine{Devices: int64(len(w.check.sections))})
	if err == nil {
		err = w.out.Flush()
	}
	return w.check.finish(err)
}

func (w *ExportWriter) write(line *exportLine) error {
	data, err := marshalLine(line)
	if err == nil {
		err = w.check.add(line, len(data), func() error { return nil })
	}
	if err == nil {
		_, err = w.out.Write(append(data, '\n'))
	}
	return err
}
