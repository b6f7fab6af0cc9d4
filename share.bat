@echo off
rem Double-click this to open the studio with a public link. The passwords appear in this window.
call "%~dp0launch.bat" --share %*
set STATUS=%errorlevel%
if not "%STATUS%"=="0" pause
exit /b %STATUS%
