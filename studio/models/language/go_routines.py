"""Routines in Go's template language, for what Jinja has built in."""

# Go's templates can neither trim nor subtract, so this takes off one blank at a time.
TRIMMED = """{{- define "trimmed" }}{{ if . }}{{ $end := len (slice . 1) }}
{{- if eq (index . 0) 9 10 13 32 }}{{ template "trimmed" slice . 1 }}
{{- else if eq (index . $end) 9 10 13 32 }}{{ template "trimmed" slice . 0 $end }}
{{- else }}{{ . }}{{ end }}{{ end }}{{ end }}"""

# Ollama's own JSON has no blanks after commas and colons, which gives other tokens than the model was trained on.
JSON = """{{- define "object" }}{{ "{" }}{{ $comma := "" }}
{{- range $key, $one := . }}{{ $comma }}{{ printf "%q" $key }}: {{ template "value" $one }}{{ $comma = ", " }}{{ end }}}
{{- end }}
{{- define "value" }}{{ $kind := printf "%T" . }}
{{- if eq $kind "string" }}{{ printf "%q" . }}
{{- else if eq (slice $kind 0 3) "map" }}{{ template "object" . }}
{{- else if eq (slice $kind 0 2) "[]" }}[
{{- range $i, $one := . }}{{ if $i }}, {{ end }}{{ template "value" $one }}{{ end }}]
{{- else }}{{ json . }}{{ end }}{{ end }}
{{- define "parameter" }}{{ if or .Properties (ne (len .Type) 1) }}{{ json . }}
{{- else }}{"type": {{ json .Type }}
{{- with .Items }}, "items": {{ template "value" . }}{{ end }}
{{- with .Description }}, "description": {{ printf "%q" . }}{{ end }}
{{- with .Enum }}, "enum": {{ template "value" . }}{{ end }}}{{ end }}{{ end }}
{{- define "function" }}{"name": {{ printf "%q" .Name }}
{{- "" }}, "description": {{ printf "%q" .Description }}, "parameters": {"type": "object", "properties": {
{{- $comma := "" }}{{ range $key, $one := .Parameters.Properties }}
{{- $comma }}{{ printf "%q" $key }}: {{ template "parameter" $one }}{{ $comma = ", " }}{{ end }}}
{{- with .Parameters.Required }}, "required": {{ template "value" . }}{{ end }}}}{{ end }}"""
