package line

import (
	"fmt"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

func stderrToStdout() Redirect { return Redirect{Descriptor: 2, Copy: true, Target: literal("1")} }

func (r *reader) redirect(node *syntax.Redirect) []Redirect {
	switch node.Op {
	case syntax.RdrIn, syntax.Hdoc, syntax.DashHdoc, syntax.WordHdoc:
		if node.N != nil && node.N.Value != "0" {
			r.refuse(node, "input on a descriptor other than 0", "leave the number out")
		}
		return []Redirect{r.input(node)}
	case syntax.RdrOut, syntax.RdrClob, syntax.AppOut:
		return []Redirect{r.output(node)}
	case syntax.RdrAll, syntax.AppAll:
		if node.N != nil {
			r.refuse(node, "a number before &>", "put a space between them")
		}
		return []Redirect{r.output(node), stderrToStdout()}
	case syntax.DplOut:
		return r.duplicate(node)
	}
	r.refuse(node, "the redirection "+node.Op.String(), "use <, > or >>")
	return nil
}

func (r *reader) input(node *syntax.Redirect) Redirect {
	redirect := Redirect{Access: Here, Stdin: true}
	switch node.Op {
	case syntax.RdrIn:
		redirect.Access, redirect.Target = r.file(node.Word, Read)
	case syntax.WordHdoc:
		parts := r.tildes(node.Word, r.parts(node.Word, bare), true)
		redirect.Target = newWord(r.shown(spanOf(r.src, node.Word)), append(parts, Part{Text: "\n", Quoted: true}), false)
	default:
		redirect.Target = newWord(node.Op.String()+r.shown(spanOf(r.src, node.Word)), r.document(node), false)
	}
	return redirect
}

func (r *reader) output(node *syntax.Redirect) Redirect {
	redirect := Redirect{Descriptor: r.descriptor(node), Append: node.Op == syntax.AppOut || node.Op == syntax.AppAll}
	redirect.Access, redirect.Target = r.file(node.Word, Write)
	return redirect
}

func (r *reader) file(word *syntax.Word, access Access) (Access, Word) {
	target := r.argument(word)
	if IsDevice(target.Value) {
		return None, target
	}
	return access, target
}

// duplicate reads >&, which copies a descriptor or, given a file, means &>.
func (r *reader) duplicate(node *syntax.Redirect) []Redirect {
	target := r.argument(node.Word)
	switch {
	case !target.Literal:
		r.refuse(node, ">& with a word that needs expanding", "write >&2, or &> FILE")
	case strings.HasSuffix(target.Value, "-"):
		r.refuse(node, "closing a descriptor", "redirect it to /dev/null")
	case node.N == nil && strings.Trim(target.Value, "0123456789") != "":
		return []Redirect{r.output(node), stderrToStdout()}
	default:
		r.outputNumber(node, target.Value)
	}
	return []Redirect{{Descriptor: r.descriptor(node), Copy: true, Target: target}}
}

// descriptor returns the descriptor that an output redirection changes.
func (r *reader) descriptor(node *syntax.Redirect) int {
	if node.N == nil {
		return 1
	}
	return r.outputNumber(node, node.N.Value)
}

func (r *reader) outputNumber(node *syntax.Redirect, text string) int {
	n, err := strconv.ParseUint(text, 10, 8)
	if err != nil || n < 1 || n > MaxDescriptor {
		r.refuse(node, fmt.Sprintf("output on a descriptor outside 1 to %d", MaxDescriptor), "use 1 or 2")
	}
	return int(n)
}

// document reads the body of a here-document.
func (r *reader) document(node *syntax.Redirect) []Part {
	if len(node.Word.Parts) > 1 { // the parser would go by the last part alone
		r.refuse(node.Word, "a here-document delimiter in several pieces", "write <<EOF or <<'EOF'")
	}
	if node.Hdoc == nil {
		return nil
	}
	var parts []Part
	if delimiter := node.Word.Lit(); delimiter == "" || strings.Contains(delimiter, `\`) {
		parts = []Part{{Text: node.Hdoc.Lit(), Quoted: true}}
	} else {
		parts = r.parts(node.Hdoc, hereDocument)
	}
	if node.Op == syntax.DashHdoc {
		stripTabs(parts)
	}
	if !endsLine(parts) { // the parser takes ${NAME}EOF for the end
		r.refuse(node.Word, "a here-document whose delimiter also ends one of its lines", "choose another delimiter")
	}
	return parts
}

// stripTabs removes the tabs that start each line, as <<- does.
func stripTabs(parts []Part) {
	atStart := true
	for i, part := range parts {
		if part.Kind != Plain {
			atStart = false
			continue
		}
		var kept strings.Builder
		for text := range strings.Lines(part.Text) {
			if atStart {
				text = strings.TrimLeft(text, "\t")
			}
			kept.WriteString(text)
			atStart = text == "" || strings.HasSuffix(text, "\n")
		}
		parts[i].Text = kept.String()
	}
}

func endsLine(parts []Part) bool {
	text := joined(parts)
	return text == "" || strings.HasSuffix(text, "\n")
}
